"""Matrix completion by nuclear-norm minimization."""
