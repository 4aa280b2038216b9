"""The adapter for SMURFF."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
import scipy
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel, as_factors
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._peer import Peer
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings


class Smurff(Peer):
    """SMURFF: Bayesian probabilistic matrix factorization (Vander Aa et al. 2019).

    SMURFF returns its samples only through a file, so a second, untimed run writes them.
    """

    package_name = "smurff"
    module_name = "smurff"
    search: ClassVar[SearchSpace] = {"noise_precision": Around(2)}

    rank: int = Field(32, ge=1, le=4096)
    """SMURFF's `num_latent`."""
    epochs: int = Field(50, ge=1, le=1000)
    """Number of Gibbs sweeps. The first 20% are burn-in."""
    noise_precision: float = Field(1.5, gt=0)
    """Inverse variance of the rating noise."""

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        library = self._import_library(context)
        seed = int(context.rng.integers(2**31))
        burn_in = self.epochs // 5
        with context.pause_timer():
            matrix = scipy.sparse.csr_matrix(
                (train.values - np.float64(train.mean), (train.users, train.items))
            )

        def run_sampler(**save_options: object) -> None:
            min_sample_count = 2 if save_options else 1  # SMURFF crashes when it saves one sample
            session = library.TrainSession(
                num_latent=self.rank,
                burnin=burn_in,
                nsamples=max(self.epochs - burn_in, min_sample_count),
                num_threads=context.thread_pool.size,
                seed=seed,
                verbose=0,
                **save_options,
            )
            session.setTrain(matrix, library.FixedNoise(self.noise_precision))
            session.init()
            while session.step():
                pass

        run_sampler()
        with context.pause_timer(), TemporaryDirectory() as directory:
            samples_path = str(Path(directory, "samples.hdf5"))
            run_sampler(save_name=samples_path, save_freq=1)
            samples = list(library.PredictSession(samples_path).samples)
            user_vectors = np.hstack([sample.latents[0][()] for sample in samples])
            item_vectors = np.hstack([sample.latents[1][()] for sample in samples])
            users = as_factors(user_vectors / len(samples))
            return FactorModel(users, as_factors(item_vectors), train.mean)
