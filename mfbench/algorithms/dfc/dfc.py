"""Divide-Factor-Combine (`dfc`)."""

from collections import Counter
from collections.abc import Iterator
from statistics import median_low
from typing import Literal

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.completion import BiasCenteringMixin, LowRankModel
from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.nested_algorithm import NestedAlgorithmSpec
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, Progress
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.dfc._combination import (
    BlockModel,
    compute_nystrom_approximation,
    compute_randomized_bases,
    project_onto_bases,
)
from mfbench.algorithms.dfc._subproblems import BlockSolution, BlockSubproblem, solve_block
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.factors import IndexArray
from mfbench.kernels.jit import Stopwatch
from mfbench.kernels.sparse import gather_values, transpose
from mfbench.kernels.threads import ThreadPool

_MIN_OVERSAMPLING_RATIO = 3


class DFC(BiasCenteringMixin):
    """Divide-Factor-Combine: runs any low-rank solver on blocks of the matrix.

    It partitions the longer axis at random into column blocks, fits each block independently, on
    the workers if there are any, and combines the estimates (Mackey, Talwalkar and Jordan 2015).
    """

    uses_workers = True

    base: NestedAlgorithmSpec = NestedAlgorithmSpec(name="apg")
    """Solver for each block: a name, or a mapping with `name` and `params`."""
    parts: int = Field(4, ge=1, le=1000)
    """Number of blocks."""
    method: Literal["proj", "rp", "nys", "partition"] = "proj"
    """Combination method. `proj` projects onto the first block's column space, and `rp` onto a
    random sketch of all blocks. `nys` extends a row block by the generalized Nyström method.
    `partition`, an ablation baseline, concatenates the blocks."""
    ensemble: bool = True
    """Whether to average `parts` estimates, one for each block or sketch. It has no effect on
    `partition`."""

    def get_nested_algorithms(self) -> list[Algorithm]:
        return [self.base.algorithm]

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: ObservedMatrix, context: FitContext) -> Model:
        targets, biases = self._compute_targets(train, context)
        centred = ObservedMatrix(targets.astype(train.values.dtype), train.shape, train.coordinates)
        is_wide = train.shape[1] >= train.shape[0]
        n_rows, n_columns = sorted(train.shape)
        rng = context.rng
        block_count = min(self.parts, n_columns)
        block_indices = rng.permutation(n_columns).astype(np.int32) % block_count
        nystrom_rows = rng.permutation(n_rows).astype(np.int32)[: -(-n_rows // block_count)]
        seeds = rng.integers(2**63, size=block_count + 1)
        solver = self._configure_base_solver()

        with Stopwatch() as stopwatch:
            partition = self._partition_entries(
                context.thread_pool, centred, is_wide, block_indices, nystrom_rows
            )
            blocks = [
                BlockSubproblem(entries, solver, context.task, int(seeds[block_index]))
                for block_index, entries in partition
            ]
            serial_seconds = stopwatch.get_elapsed_seconds()
        solutions = self._solve_blocks(blocks, context)
        with Stopwatch() as stopwatch:
            model = self._combine_solutions(
                solutions, block_indices, nystrom_rows, is_wide, biases, context
            )
            serial_seconds += stopwatch.get_elapsed_seconds()
        context.record_block_times(serial_seconds, [solution.fit_seconds for solution in solutions])
        return model

    def _configure_base_solver(self) -> Algorithm:
        """Return the base solver with centring and backoff disabled by default.

        The full matrix is already centred, more accurately than a single block could be.
        """
        solver = self.base.algorithm
        defaults = {"center": False, "backoff": 0.0}
        return solver._fill_defaults(
            **{name: value for name, value in defaults.items() if hasattr(solver, name)}
        )

    def _partition_entries(
        self,
        thread_pool: ThreadPool,
        train: ObservedMatrix,
        is_wide: bool,
        block_indices: IndexArray,
        nystrom_rows: IndexArray,
    ) -> Iterator[tuple[int, ObservedMatrix]]:
        """Yield the index and the entries of each block. The Nyström row block comes last."""
        users = train.pairs.users
        items = train.pairs.items
        rows, columns = (users, items) if is_wide else (items, users)
        block_count = int(block_indices.max()) + 1
        # Transposing a user-by-block matrix groups the entries by block. Its values are the entry
        # indices, reinterpreted as float32.
        by_user = observed_to_csr(train, np.arange(len(train), dtype=np.int32).view(np.float32))
        entry_blocks = gather_values(thread_pool, block_indices, columns)
        by_block = transpose(
            thread_pool, by_user._replace(columns=entry_blocks, n_columns=block_count)
        )
        used_block_count = block_count if self.ensemble or self.method != "nys" else 1
        for block_index in range(used_block_count):
            block_slice = slice(by_block.indptr[block_index], by_block.indptr[block_index + 1])
            entry_indices = by_block.values[block_slice].view(np.int32)
            block_users = by_block.columns[block_slice]
            block_items = gather_values(thread_pool, items, entry_indices)
            block_values = gather_values(thread_pool, train.values, entry_indices)
            yield block_index, ObservedMatrix(block_values, train.shape, (block_users, block_items))
        if self.method == "nys":
            yield block_count, train.select(np.isin(rows, nystrom_rows, kind="table"))

    def _solve_blocks(
        self, blocks: list[BlockSubproblem], context: FitContext
    ) -> list[BlockSolution]:
        """Solve the blocks in order. Each block is one epoch for checkpoints and progress."""
        solutions: list[BlockSolution] = []

        def iter_solutions() -> Iterator[BlockSolution]:
            # This runs lazily, after `context.epochs` has restored `solutions` from a checkpoint.
            pending_blocks = blocks[len(solutions) :]
            if context.map_tasks:
                yield from context.map_tasks(solve_block, pending_blocks)
            else:
                for block in pending_blocks:
                    yield solve_block(block, context.thread_pool)

        epochs = context.epochs(len(blocks), solutions)
        for _, solution in zip(epochs, iter_solutions(), strict=False):
            solutions.append(solution)
            context.report(Progress(len(solutions), len(blocks), None, 0.0))
        _report_diagnostics(solutions, context)
        return solutions

    def _combine_solutions(
        self,
        solutions: list[BlockSolution],
        block_indices: IndexArray,
        nystrom_rows: IndexArray,
        is_wide: bool,
        biases: FactorModel | None,
        context: FitContext,
    ) -> Model:
        thread_pool = context.thread_pool
        max_rank = max(len(solution.svd.values) for solution in solutions)
        n_rows = len(solutions[0].user_mask if is_wide else solutions[0].item_mask)
        left_factors = np.zeros((len(solutions), n_rows, max_rank))
        right_factor = np.zeros((len(block_indices), max_rank))
        bases = []
        for left_factor, solution in zip(left_factors, solutions, strict=True):
            svd = solution.to_full_svd(is_wide)
            left_factor[:, : len(svd.values)] = svd.left * svd.values
            right_factor[:, : len(svd.values)] += svd.right
            bases.append(svd.left)
        if self.method == "nys":
            # The last `svd` is that of the row block.
            matrix = compute_nystrom_approximation(bases[:-1], svd, nystrom_rows)
            return LowRankModel(matrix if is_wide else matrix.transpose(), biases)
        basis_count = len(solutions) if self.ensemble else 1
        if self.method == "rp":
            rank = _compute_median_rank(solutions)
            bases = compute_randomized_bases(
                thread_pool, left_factors, rank, basis_count, context.rng
            )
        if self.method != "partition":
            left_factors = project_onto_bases(thread_pool, left_factors, bases[:basis_count])
        return BlockModel(left_factors, right_factor, block_indices, is_wide, biases)


def _report_diagnostics(solutions: list[BlockSolution], context: FitContext) -> None:
    """Forward the blocks' warnings, and record their rank and oversampling ratio."""
    warning_counts = Counter(warning for solution in solutions for warning in solution.warnings)
    for warning, block_count in warning_counts.items():
        context.warn(f"in {block_count} of {len(solutions)} blocks, {warning}")
    rank = _compute_median_rank(solutions)
    oversampling_ratio = min(solution.compute_oversampling_ratio(rank) for solution in solutions)
    context.record_finding("rank", rank)
    context.record_finding("block_oversampling", oversampling_ratio)
    has_missing_entries = any(
        solution.entry_count < len(solution.svd.left) * len(solution.svd.right)
        for solution in solutions
    )
    if has_missing_entries and oversampling_ratio < _MIN_OVERSAMPLING_RATIO:
        context.warn(
            f"the blocks are undersampled: a block has fewer than {_MIN_OVERSAMPLING_RATIO} "
            "entries for each degree of freedom at the fitted rank. Decrease `parts`."
        )


def _compute_median_rank(solutions: list[BlockSolution]) -> int:
    return median_low(len(solution.svd.values) for solution in solutions)
