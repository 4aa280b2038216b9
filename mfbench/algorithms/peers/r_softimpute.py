"""The adapter for the R package softImpute, which runs in an `Rscript` subprocess."""

import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.completion import CompletionAlgorithm, LowRankModel, ModelFactory
from mfbench.algorithms.base import Algorithm, FitContext, Skipped
from mfbench.algorithms.peers._peer import Peer
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.measurement import SparseMeasurements

# The script prints one line before the fit and one after it, so that only the fit is timed.
_R_SCRIPT = """
suppressMessages(library(softImpute))
input <- readBin("in", "double", file.size("in") / 8)
entries <- matrix(input[-(1:5)], ncol = 3)
x <- Incomplete(entries[, 1] + 1, entries[, 2] + 1, entries[, 3])
set.seed(input[5])
cat("ready\\n"); flush(stdout())
fit <- suppressWarnings(softImpute(
  x, rank.max = input[1], lambda = input[2], thresh = input[3], maxit = input[4], type = "als"))
cat("done\\n"); flush(stdout())
writeBin(c(t(rbind(as.matrix(fit$u) %*% diag(fit$d, length(fit$d)), as.matrix(fit$v)))), "out")
"""


@cache
def _get_package_version() -> str:
    """Return the version of softImpute, or "" if it or R is not installed."""
    if not shutil.which("Rscript"):
        return ""
    command = ["Rscript", "-e", 'cat(format(packageVersion("softImpute")))']
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


class RSoftImpute(Peer, CompletionAlgorithm):
    """softImpute, the authors' R package, by its ALS method (Hastie et al. 2015)."""

    search: ClassVar[SearchSpace] = {"penalty": Around(2)}

    penalty: float = Field(22.0, ge=0)
    """The library's `lambda`."""
    max_rank: int = Field(20, ge=1, le=4096)
    """The library's `rank.max`."""
    tolerance: float = Field(1e-5, gt=0, lt=1)
    """The library's `thresh`: the convergence tolerance on the squared relative change."""

    def get_implementation_id(self) -> str:
        if not _get_package_version():
            raise Skipped("`Rscript` must be on PATH, with the R package softImpute installed.")
        return (
            f"softImpute {_get_package_version()}, adapter {Algorithm.get_implementation_id(self)}"
        )

    def complete_matrix(
        self, entries: SparseMeasurements, context: FitContext, make_model: ModelFactory
    ) -> LowRankModel:
        row_count, column_count = entries.shape
        if min(row_count, column_count) < 3:
            raise Skipped(
                f"softImpute requires at least 3 rows and 3 columns; got shape {entries.shape}."
            )
        with TemporaryDirectory() as directory:
            with context.pause_timer():
                rank = min(self.max_rank, row_count - 1, column_count - 1)
                seed = context.rng.integers(2**31)
                settings = [rank, self.penalty, self.tolerance, self.epochs, seed]
                script_input = np.r_[
                    settings, entries.get_row_indices(), entries.csr.columns, entries.values
                ]
                script_input.tofile(Path(directory, "in"))
                Path(directory, "fit.R").write_text(_R_SCRIPT, "utf-8")
                process = subprocess.Popen(
                    ["Rscript", "fit.R"], cwd=directory, stdout=subprocess.PIPE
                )
                assert process.stdout
                process.stdout.readline()  # "ready"
            process.stdout.readline()  # "done"
            with context.pause_timer():
                process.communicate()
                if process.returncode:
                    raise RuntimeError(
                        f"Rscript exited with status {process.returncode}; see its error output"
                    )
                factors = np.fromfile(Path(directory, "out")).reshape(row_count + column_count, -1)
                return make_model(LowRank(factors[:row_count], factors[row_count:]))
