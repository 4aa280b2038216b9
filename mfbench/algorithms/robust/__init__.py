"""Robust PCA: decomposition of a matrix into low-rank, sparse and noise components."""
