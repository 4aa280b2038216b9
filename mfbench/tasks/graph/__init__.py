"""Graphical model selection: estimate the conditional dependencies between variables."""
