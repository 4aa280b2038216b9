"""DataFrames of results, whose ids have the type that they had in the training data."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mfbench.data.schema import ColumnRole
from mfbench.estimators.saved_model import SavedModel

if TYPE_CHECKING:
    from pandas import DataFrame

_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,19}")


class FrameBuilder:
    """Builds DataFrames from columns of ids as text, and from other columns."""

    def __init__(self, saved_model: SavedModel) -> None:
        self._saved_model = saved_model
        self._is_integer_by_role: dict[ColumnRole, bool] = {}

    def build_frame(
        self, id_columns: Mapping[str, tuple[ColumnRole, list[str]]], **columns: Any
    ) -> "DataFrame":
        """Return a frame of `id_columns`, each a role and its ids, followed by `columns`."""
        import pandas as pd

        converted_columns = {}
        for name, (role, ids) in id_columns.items():
            if self._has_integer_ids(role):
                values = [int(text) if _INTEGER_PATTERN.fullmatch(text) else text for text in ids]
                converted_columns[name] = pd.Series(values, dtype=None if ids else "int64")
            else:
                converted_columns[name] = pd.Series(ids, dtype=str)
        return pd.DataFrame(converted_columns | columns)

    def _has_integer_ids(self, role: ColumnRole) -> bool:
        if role not in self._is_integer_by_role:
            schema = self._saved_model.schema
            task_model = self._saved_model.prediction_model
            ids = task_model.train.user_ids if role == "user" else task_model.item_ids
            is_text = schema is not None and schema.get_column_type(role) == "text"
            is_integer = not is_text and all(map(_INTEGER_PATTERN.fullmatch, ids))
            self._is_integer_by_role[role] = is_integer
        return self._is_integer_by_role[role]
