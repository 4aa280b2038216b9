"""One module per algorithm, in one package per family. `biased-mf` is in `biased_mf.py`."""
