"""The base class of the adapters for third-party implicit-feedback ALS."""

from typing import Any

import numpy as np
from pydantic import Field

from mfbench.algorithms.peers._peer import Peer
from mfbench.data.ratings import Ratings


class ImplicitALSPeer(Peer):
    tasks = ("ranking",)

    rank: int = Field(128, ge=1, le=4096)
    """Number of latent factors."""
    epochs: int = Field(12, ge=1, le=10**6)
    """Number of ALS sweeps."""
    steps: int = Field(3, ge=1, le=4096)
    """Conjugate-gradient steps per factor vector in each sweep."""
    unobserved: float = Field(0.1, gt=0)
    """Weight of the unobserved pairs, as in `ials`."""


def to_interaction_matrix(train: Ratings) -> Any:
    """Return the binary user-by-item matrix of `train` in SciPy's CSR format."""
    from scipy.sparse import csr_matrix

    return csr_matrix((np.ones(len(train), np.float32), (train.users, train.items)))
