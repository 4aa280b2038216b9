"""Structure learning: graphical models of variables, and affinity graphs of points."""
