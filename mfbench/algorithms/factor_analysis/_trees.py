"""Extremely randomized regression trees (Geurts, Ernst and Wehenkel 2006).

Rows belong to `GROUP_COUNT` groups, and tree t is grown without group t % GROUP_COUNT. The trees
that omit a row's group give its out-of-bag prediction.
"""

from typing import NamedTuple

import numpy as np

from mfbench.kernels.jit import kernel
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.random import draw_bounded_int
from mfbench.kernels.simd import load_scalar, store_scalar

GROUP_COUNT = 4
NO_GROUP = -1
_MIN_SPLIT_SIZE = 6
_MAX_SPLIT_ATTEMPTS = 3


class Forest(NamedTuple):
    """The nodes of all trees. The children of a node are adjacent, and the left one is first."""

    roots: Matrix
    left_children: Matrix
    """Zero at a leaf."""
    split_features: Matrix
    values: Matrix
    """The threshold of an inner node, or the prediction of a leaf."""

    @staticmethod
    def from_samples(
        features: Matrix, targets: Matrix, groups: Matrix, tree_count: int, seed: int
    ) -> "Forest":
        """Grow `tree_count` trees, a multiple of `GROUP_COUNT`, on float32 `features`."""
        capacity = 2 * len(targets) * tree_count + tree_count
        forest = Forest(
            np.zeros(tree_count, np.int32),
            np.zeros(capacity, np.int32),
            np.zeros(capacity, np.uint8),
            np.zeros(capacity, np.float32),
        )
        node_count = _grow_trees(
            features, targets.astype(np.float32), groups, np.uint64(seed), *forest
        )
        return Forest(forest.roots, *(array[:node_count].copy() for array in forest[1:]))

    def predict(self, features: Matrix, groups: Matrix) -> Matrix:
        """Average the trees that omit each row's group, or all trees for `NO_GROUP`."""
        predictions = np.zeros(len(features))
        _predict_rows(features, groups, *self, predictions)
        return predictions


@kernel
def _grow_trees(
    features: Matrix,
    targets: Matrix,
    groups: Matrix,
    state: np.uint64,
    roots: Matrix,
    left_children: Matrix,
    split_features: Matrix,
    values: Matrix,
) -> int:
    """Fill the four arrays of a `Forest`, and return the node count."""
    row_count, width = features.shape
    rows = np.zeros(row_count, np.int64)
    right_rows = np.zeros(row_count, np.int64)
    stack = np.zeros((row_count + 1, 3), np.int64)
    thresholds = np.zeros(width, np.float32)
    sums = np.zeros(width, np.float32)
    counts = np.zeros(width, np.float32)
    node_count = 0
    for tree in range(len(roots)):
        end = 0
        for row in range(row_count):
            rows[end] = row
            end += groups[row] != tree % GROUP_COUNT
        roots[tree] = node_count
        stack[0, 0] = node_count
        stack[0, 1] = 0
        stack[0, 2] = end
        node_count += 1
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth, 0]
            start = stack[depth, 1]
            end = stack[depth, 2]
            size = end - start
            total = 0.0
            is_constant = True
            for i in range(start, end):
                target = load_scalar(targets, load_scalar(rows, i))
                total += target
                is_constant &= target == load_scalar(targets, load_scalar(rows, start))
            mean = np.float32(total / max(size, 1))
            values[node] = mean
            if size < _MIN_SPLIT_SIZE or is_constant:
                continue
            best_feature = -1
            best_gain = np.float32(0)
            for _ in range(_MAX_SPLIT_ATTEMPTS):
                # Each threshold is at a random point between the values of two random rows.
                state, first = draw_bounded_int(state, size)
                state, second = draw_bounded_int(state, size - 1)
                state, position = draw_bounded_int(state, 1024)
                fraction = np.float32((position + 0.5) / 1024)
                first_offset = rows[start + first] * width
                second_offset = rows[start + second + (second >= first)] * width
                for k in range(width):
                    value = load_scalar(features, first_offset + k)
                    value += fraction * (load_scalar(features, second_offset + k) - value)
                    store_scalar(thresholds, k, value)
                    store_scalar(sums, k, np.float32(0))
                    store_scalar(counts, k, np.float32(0))
                for i in range(start, end):
                    row = load_scalar(rows, i)
                    deviation = load_scalar(targets, row) - mean
                    for k in range(width):
                        value = load_scalar(features, row * width + k)
                        is_right = np.float32(value > load_scalar(thresholds, k))
                        store_scalar(sums, k, load_scalar(sums, k) + is_right * deviation)
                        store_scalar(counts, k, load_scalar(counts, k) + is_right)
                for k in range(width):
                    count = load_scalar(counts, k)
                    balance = count * (np.float32(size) - count)
                    gain = load_scalar(sums, k) * load_scalar(sums, k)
                    if balance > 0 and gain > best_gain * balance:
                        best_gain = gain / balance
                        best_feature = k
                if best_feature >= 0:
                    break
            if best_feature < 0:
                continue
            threshold = thresholds[best_feature]
            middle = start
            right_count = 0
            for i in range(start, end):
                row = load_scalar(rows, i)
                goes_right = load_scalar(features, row * width + best_feature) > threshold
                store_scalar(rows, middle, row)
                store_scalar(right_rows, right_count, row)
                middle += 1 - goes_right
                right_count += goes_right
            for i in range(right_count):
                store_scalar(rows, middle + i, load_scalar(right_rows, i))
            values[node] = threshold
            split_features[node] = best_feature
            left_children[node] = node_count
            for child in range(2):
                stack[depth, 0] = node_count
                stack[depth, 1] = middle if child else start
                stack[depth, 2] = end if child else middle
                node_count += 1
                depth += 1
    return node_count


@kernel
def _predict_rows(
    features: Matrix,
    groups: Matrix,
    roots: Matrix,
    left_children: Matrix,
    split_features: Matrix,
    values: Matrix,
    predictions: Matrix,
) -> None:
    row_count, width = features.shape
    for tree in range(len(roots)):
        for row in range(row_count):
            group = groups[row]
            if group != NO_GROUP and group != tree % GROUP_COUNT:
                continue
            node = roots[tree]
            while load_scalar(left_children, node):
                value = load_scalar(features, row * width + load_scalar(split_features, node))
                node = load_scalar(left_children, node) + (value > load_scalar(values, node))
            weight = 1 if group == NO_GROUP else GROUP_COUNT
            predictions[row] += weight * load_scalar(values, node) / len(roots)
