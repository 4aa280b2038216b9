"""The dataset entries of a config, which provide the problems that methods are run on."""
