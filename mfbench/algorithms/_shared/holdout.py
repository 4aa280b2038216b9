"""The holdout of a validation set from training data, for tasks and algorithms alike."""

from mfbench.algorithms.base import Skipped
from mfbench.data.ratings import Mask
from mfbench.data.splits import Split


def make_holdout_split(validation_mask: Mask, row_noun: str = "training ratings") -> Split:
    """Return the split that tests on `validation_mask` and trains on all other rows.

    Raises `Skipped`, with `row_noun` in the message, if either set is empty.
    """
    if validation_mask.all() or not validation_mask.any():
        raise Skipped(f"there are too few {row_noun} to hold out a validation set.")
    return Split(~validation_mask, validation_mask)
