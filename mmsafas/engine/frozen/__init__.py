"""Training over frozen encoders: cached features, cross-validation and distillation."""
