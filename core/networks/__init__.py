"""Networks from images to features: every backbone as an `nn.Module`, its loading, and cached features."""
