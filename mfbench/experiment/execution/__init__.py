"""Execution of a config's runs, in this process or on workers."""
