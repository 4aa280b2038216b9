"""Reader of Monti, Bronstein and Bresson's MATLAB files: ratings `M` and a test mask `Otest`."""

import io
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Dataset, Ratings
from mfbench.io.archives import iter_members, translate_archive_errors
from mfbench.utils.errors import InputError

_MATRIX_SHAPE = (3000, 3000)


def read_monti_dataset(path: Path, name: str) -> Dataset:
    """Read the dataset `name` with its test set `test`.

    An archive with several datasets must have one directory per dataset.
    """
    with translate_archive_errors(path):
        for member in iter_members(path):
            path_components = member.location.removeprefix(str(path)).lower().split("/")
            is_match = member.name.endswith(".mat") and name in path_components
            if member.is_only_data_file or is_match:
                return _parse_mat_file(member.location, io.BytesIO(member.stream.read()))
    raise InputError(f"{path} holds no .mat file in a directory named {name}.")


def _parse_mat_file(location: str, stream: io.BytesIO) -> Dataset:
    try:
        with h5py.File(stream) as variables:
            if {variables[name].shape for name in ("M", "Otest")} != {_MATRIX_SHAPE}:
                raise KeyError
            # MATLAB stores matrices in column-major order.
            matrix = variables["M"][()].T
            test_mask = variables["Otest"][()].T
    except (OSError, KeyError):
        raise InputError(f"{location} does not hold the matrices `M` and `Otest`.") from None
    users, items = np.nonzero(matrix)
    user_ids, user_codes = _factorize_ids(users)
    item_ids, item_codes = _factorize_ids(items)
    values = matrix[users, items].astype(np.float32)
    ratings = Ratings(user_codes, item_codes, None, values, len(user_ids), len(item_ids))
    test_sets = {"test": np.flatnonzero(test_mask[users, items])}
    return Dataset(ratings, user_ids, item_ids, test_sets, "a MATLAB matrix of users by items")


def _factorize_ids(ids: NDArray[np.intp]) -> tuple[list[str], NDArray[np.int32]]:
    unique_ids, codes = np.unique(ids, return_inverse=True)
    return list(map(str, unique_ids)), codes.astype(np.int32)
