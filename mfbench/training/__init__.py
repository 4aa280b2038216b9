"""The shared training pipeline: validation, tuning, early stopping and checkpoints."""
