"""Random sampling whose results do not depend on the NumPy version."""

import numpy as np
from numpy.typing import NDArray

_HAS_LEGACY_MULTINOMIAL = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


def sample_multinomial(
    rng: np.random.Generator, trial_count: int, probabilities: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return what `rng.multinomial` returns up to NumPy 2.4, and advance `rng` identically.

    NumPy 2.5 changed the binomial sampler of `Generator`. `RandomState.binomial`, whose stream is
    frozen, still has the earlier one, so this draws each count conditional on the previous ones.
    """
    if _HAS_LEGACY_MULTINOMIAL:  # the same result, without the Python loop
        return rng.multinomial(trial_count, probabilities)
    sample_binomial = np.random.RandomState(rng.bit_generator).binomial
    counts = np.zeros(len(probabilities), np.int64)
    remaining_count = int(trial_count)
    remaining_probability = 1.0
    for index, probability in enumerate(probabilities[:-1].tolist()):
        if not remaining_count:
            break
        if probability:  # for a probability of 0, only `RandomState` consumes a random number
            # Rounding can make the conditional probability exceed 1.
            count = sample_binomial(remaining_count, min(probability / remaining_probability, 1))
            counts[index] = count
            remaining_count -= count
            remaining_probability -= probability
    counts[-1] = remaining_count
    return counts
