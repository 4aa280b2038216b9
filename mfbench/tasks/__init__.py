"""Learning tasks and their evaluation. Each task is one subpackage."""
