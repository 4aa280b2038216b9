"""Splitters that partition a dataset into training, validation and test sets."""

from mfbench.data.splits.base import Split, Splitter
from mfbench.data.splits.per_user import HeldOutUsersSplitter, PerUserSplitter
from mfbench.data.splits.predefined import OfficialSplitter, PredefinedSplitter
from mfbench.data.splits.sampled import ColdStartSplitter, KFoldSplitter, RandomSplitter
from mfbench.data.splits.temporal import RollingSplitter, TemporalSplitter

__all__ = [
    "SPLITTERS",
    "ColdStartSplitter",
    "HeldOutUsersSplitter",
    "KFoldSplitter",
    "OfficialSplitter",
    "PerUserSplitter",
    "PredefinedSplitter",
    "RandomSplitter",
    "RollingSplitter",
    "Split",
    "Splitter",
    "TemporalSplitter",
]

SPLITTERS: dict[str, type[Splitter]] = {
    splitter.method: splitter
    for splitter in (
        RandomSplitter,
        KFoldSplitter,
        TemporalSplitter,
        RollingSplitter,
        PerUserSplitter,
        HeldOutUsersSplitter,
        ColdStartSplitter,
        OfficialSplitter,
    )
}
