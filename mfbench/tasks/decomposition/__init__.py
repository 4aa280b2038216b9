"""Robust PCA: decompose a matrix into a low-rank component and sparse outliers."""
