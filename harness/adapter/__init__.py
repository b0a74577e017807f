"""lm-eval, in both directions."""
