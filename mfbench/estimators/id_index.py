"""Lookup from user or item ids to a model's indices."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import UNSEEN_INDEX, Mask
from mfbench.io.arrow_arrays import to_arrow, to_arrow_strings, to_numpy
from mfbench.io.tables.id_formats import IdFormatValidator
from mfbench.kernels.factors import IndexArray
from mfbench.utils.spreadsheets import unescape_formulas


class IdIndex:
    """The user ids, or the item ids, of a model. Each lookup structure is built on first use."""

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids
        self._format_validator = IdFormatValidator(ids, "the model")

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    @cached_property
    def _id_array(self) -> pa.Array:
        return to_arrow_strings(self.ids)

    def get_indices(self, query_ids: list[str] | pa.Array) -> IndexArray:
        """Return the index of each id, or `UNSEEN_INDEX`."""
        if isinstance(query_ids, list):
            get_index = self._index_by_id.get
            return np.array([get_index(query, UNSEEN_INDEX) for query in query_ids], np.int32)
        return to_numpy(pc.index_in(query_ids, self._id_array), UNSEEN_INDEX)

    def get_validated_indices(self, query_ids: list[str] | pa.Array, location: str) -> IndexArray:
        """Like `get_indices`, but raise `InputError` if an unseen id is a reformatted known id."""
        indices = self.get_indices(query_ids)
        is_unseen = indices == UNSEEN_INDEX
        if isinstance(query_ids, list):
            unseen_ids = [query_ids[index] for index in np.flatnonzero(is_unseen).tolist()]
        else:
            unseen_ids = query_ids.filter(to_arrow(is_unseen)).unique().to_pylist()
        self._format_validator.check_format_conflicts(unseen_ids, location)
        return indices

    def unescape_ids(self, query_ids: pa.Array) -> pa.Array:
        """Remove spreadsheet formula escapes, unless the model has only the escaped id."""
        unescaped_ids = unescape_formulas(query_ids)
        if unescaped_ids is query_ids:
            return query_ids
        ids = self._id_array
        is_literal = pc.and_not(pc.is_in(query_ids, ids), pc.is_in(unescaped_ids, ids))
        return pc.if_else(is_literal, query_ids, unescaped_ids)


def encode_ids(ids: pa.Array) -> tuple[list[str], IndexArray]:
    """Return the distinct `ids`, and the index of each element among them."""
    encoded_ids = ids.dictionary_encode()
    return encoded_ids.dictionary.to_pylist(), to_numpy(encoded_ids.indices)


def index_unseen_ids(
    query_ids: pa.Array, indices: IndexArray, trained_count: int, feature_table: EntityTable
) -> tuple[EntityTable, IndexArray, Mask]:
    """Assign indices from `trained_count` on to the ids whose index is `UNSEEN_INDEX`.

    Return a table of the distinct unseen ids with their features, the extended indices, and a mask
    of the queries whose id is in the training set or in `feature_table`.
    """
    is_unseen = indices == UNSEEN_INDEX
    unseen_ids, codes = encode_ids(query_ids.filter(to_arrow(is_unseen)))
    extended_indices = indices.copy()
    extended_indices[is_unseen] = trained_count + codes
    is_known = ~is_unseen
    is_known[is_unseen] = (feature_table.get_indices(unseen_ids) >= 0)[codes]
    return feature_table.select_ids(unseen_ids), extended_indices, is_known
