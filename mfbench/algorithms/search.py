"""Search ranges for hyperparameter tuning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Around:
    """A log-uniform search range centered on a parameter's default.

    Defaults depend on the scale and size of the data, so the range does too.

    Parameters
    ----------
    factor : float
        The range is from `default / factor` to `default * factor`.
    """

    factor: float


SearchSpace = dict[str, Around]
