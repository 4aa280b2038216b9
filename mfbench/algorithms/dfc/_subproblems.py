"""The factor step of DFC: one block's subproblem, solved locally or on a worker."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfbench.algorithms._shared.nested_fit import fit_nested, make_progress_callback
from mfbench.algorithms.base import Algorithm, FitContext, Skipped
from mfbench.algorithms.capabilities import get_model_factors
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask
from mfbench.kernels.jit import Stopwatch
from mfbench.kernels.low_rank import SVD, scatter_rows
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable
from mfbench.utils.errors import DivergenceError


@dataclass(frozen=True)
class BlockSubproblem:
    """All that a worker needs to fit one block."""

    entries: ObservedMatrix
    """The block's entries, with the shape and indices of the full matrix."""
    algorithm: Algorithm
    task: TaskTraits
    seed: int


@serializable("Solved")
class BlockSolution(NamedTuple):
    """The low-rank estimate of one block."""

    svd: SVD
    """Restricted to the users and items that have entries in the block."""
    user_mask: Mask
    item_mask: Mask
    entry_count: int
    fit_seconds: float
    warnings: list[str]

    def to_full_svd(self, is_wide: bool) -> SVD:
        """Return `svd` zero-padded to all users and items, with the longer axis on the right."""
        user_vectors = scatter_rows(self.svd.left, self.user_mask)
        item_vectors = scatter_rows(self.svd.right, self.item_mask)
        if is_wide:
            return SVD(user_vectors, self.svd.values, item_vectors)
        return SVD(item_vectors, self.svd.values, user_vectors)

    def compute_oversampling_ratio(self, rank: int) -> float:
        """Return the entry count divided by the degrees of freedom of a block of this `rank`."""
        n_users = len(self.svd.left)
        n_items = len(self.svd.right)
        rank = max(min(rank, n_users, n_items), 1)
        return self.entry_count / (rank * (n_users + n_items - rank))


def solve_block(block: BlockSubproblem, thread_pool: ThreadPool) -> BlockSolution:
    """Fit `block.algorithm` to the non-empty rows and columns of `block`."""
    warnings: list[str] = []
    with Stopwatch() as stopwatch, np.errstate(all="ignore"):
        user_mask, item_mask = block.entries.get_nonempty_masks()
        rng = np.random.default_rng(block.seed)
        context = FitContext(
            rng,
            thread_pool,
            make_progress_callback("dfc"),
            stopwatch.pause,
            warn=warnings.append,
            task=block.task,
        )
        train = block.entries.reindex_axes(user_mask, item_mask)
        factors = get_model_factors(fit_nested(block.algorithm, train, context, "one block"))
        if factors is None:
            raise Skipped(
                f"`base` must produce low-rank factors; `{block.algorithm.get_name()}` does not."
            )
        if not all(np.isfinite(factor).all() for factor in factors):
            raise DivergenceError("a block's factors are not finite")
        svd = factors.svd()
        return BlockSolution(
            svd, user_mask, item_mask, len(train), stopwatch.get_elapsed_seconds(), warnings
        )
