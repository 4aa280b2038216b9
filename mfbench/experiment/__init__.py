"""Experiments: parse a config, plan and execute its runs, and store their records."""
