"""The few-shot algorithms: methods, heads, adaptations and pre-training strategies."""
