"""Side information about users or items: ids, feature vectors and titles."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.serialization.tags import serializable


@serializable("Side")
@dataclass(frozen=True, eq=False)
class EntityTable:
    """A table with one row per user, or one row per item."""

    ids: list[str]
    features: NDArray[np.float32] | None = None
    """Shape (n_ids, n_features). Columns are centred, so a zero row means no information."""
    feature_names: list[str] = field(default_factory=list)
    """The name of each column of `features`."""
    titles: list[str] = field(default_factory=list)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {entity_id: index for index, entity_id in enumerate(self.ids)}

    def __contains__(self, entity_id: str) -> bool:
        return entity_id in self._index_by_id

    def get_indices(self, ids: list[str]) -> NDArray[np.int64]:
        """Return the row index of each id, or -1 for an id that is not in the table."""
        return np.array([self._index_by_id.get(entity_id, -1) for entity_id in ids], np.int64)

    def select_rows(self, indices: NDArray[np.integer[Any]]) -> "EntityTable":
        """Return the rows at `indices`, without titles."""
        features = None if self.features is None else self.features[indices]
        ids = [self.ids[index] for index in indices.tolist()]
        return EntityTable(ids, features, self.feature_names)

    def select_ids(self, ids: list[str]) -> "EntityTable":
        """Return one row per id. An id that is not in the table gets zero features."""
        if self.features is None:
            return EntityTable(ids)
        indices = self.get_indices(ids)
        features = self.features[indices] * (indices >= 0)[:, None]
        return EntityTable(ids, features, self.feature_names)

    def drop_features(self) -> "EntityTable":
        return EntityTable(self.ids)

    def anonymize(self) -> "EntityTable":
        """Return only the feature values, with the row indices as ids."""
        return EntityTable([str(index) for index in range(len(self.ids))], self.features)

    def compute_digest(self) -> str:
        """Return a digest of `features` only, or an empty string if there are none."""
        if self.features is None:
            return ""
        return hashlib.sha256(self.features.tobytes()).hexdigest()[:16]


EntityTablePair = tuple[EntityTable, EntityTable]
