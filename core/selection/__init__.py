"""Choosing a source before training on it (section 3.5 and appendix A)."""
