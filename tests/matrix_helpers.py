"""Synthetic matrices for the tests of completion and decomposition."""

import numpy as np


def make_low_rank_matrix(row_count, column_count, rank, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count)) / rank**0.5


def mask_entries(matrix, missing_fraction, seed=1):
    is_missing = np.random.default_rng(seed).random(matrix.shape) < missing_fraction
    return np.where(is_missing, np.nan, matrix)


def add_noise(matrix, noise_std, outlier_fraction=0.0, outlier_size=10, seed=2):
    rng = np.random.default_rng(seed)
    is_outlier = rng.random(matrix.shape) < outlier_fraction
    outliers = is_outlier * rng.uniform(-outlier_size, outlier_size, matrix.shape)
    return matrix + rng.normal(0, noise_std, matrix.shape) + outliers


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


BLOCK_DIAGONAL = np.kron(np.eye(5), np.ones((20, 20)))
RANK_2_MATRIX = make_low_rank_matrix(120, 12, 2)
COLUMN_NAMES = list("abcdefghijkl")
