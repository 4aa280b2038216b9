"""Parallel random number generation. Each task has a separate state, seeded from NumPy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.jit import inline_kernel
from mfbench.kernels.threads import ThreadPool

SeedArray = NDArray[np.uint64]

_SAMPLES_PER_TASK = 1 << 16


class GibbsNoise(NamedTuple):
    """The noise of a Gibbs step, which adds `relaxation * (mean - value + std * sample)`.

    A `relaxation` of 1 gives an ordinary Gibbs sample. Values closer to 2 overshoot the conditional
    mean with less noise, which preserves the stationary distribution and mixes faster
    (over-relaxation; Adler 1981).
    """

    samples: NDArray[np.float32]
    relaxation: float


def draw_seeds(rng: np.random.Generator, count: int) -> SeedArray:
    return rng.integers(2**64, size=count, dtype=np.uint64)


def draw_noise(
    thread_pool: ThreadPool, rng: np.random.Generator, count: int, relaxation: float
) -> GibbsNoise:
    """Draw `count` zero-mean normal samples with variance `2 / relaxation - 1`."""
    samples = np.empty(count, np.float32)
    seed = int(rng.integers(2**63))

    def fill_chunk(chunk: slice) -> None:
        # The vectorized Box-Muller transform is faster than NumPy's `standard_normal`.
        chunk_samples = samples[chunk]
        chunk_rng = np.random.Generator(np.random.SFC64([seed, chunk.start]))
        radii, angles = chunk_rng.random((2, (len(chunk_samples) + 1) // 2), np.float32)
        radii = np.sqrt(np.log(1 - radii) * (2 - 4 / relaxation))
        angles *= math.tau
        np.multiply(radii, np.cos(angles), out=chunk_samples[: len(radii)])
        chunk_samples[len(radii) :] = (radii * np.sin(angles))[: len(chunk_samples) // 2]

    thread_pool.parallel_for(count, _SAMPLES_PER_TASK, fill_chunk)
    return GibbsNoise(samples, float(relaxation))


@inline_kernel
def draw_bounded_int(state: np.uint64, bound: int) -> tuple[np.uint64, int]:
    """Return the next state and a random integer in [0, bound). `bound` must be below 2^32."""
    # Knuth's 64-bit linear congruential generator. Only its high bits are of good quality.
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, int(np.int64(state >> np.uint64(33))) * bound >> 31
