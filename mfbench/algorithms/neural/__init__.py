"""Neural network models, trained with sparse forward and backward passes."""
