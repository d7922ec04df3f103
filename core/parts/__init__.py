"""Users' backbones, methods, heads and adaptations: copy their code, load it, and watch it run."""
