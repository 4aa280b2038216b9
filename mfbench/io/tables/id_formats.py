"""Detection of ids that two sources format differently, such as 7, 7.0 and 007.

Ids are compared as text, so such an id would otherwise be treated as unseen.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mfbench.utils.errors import InputError

_ZERO_PADDED_PATTERN = re.compile(r"0*(\d+)(\.0*)?")
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d\.\d+e\+\d\d")  # the default of numpy.savetxt


@dataclass(frozen=True)
class IdFormatValidator:
    """Checks ids against `known_ids`, which come from the source named by `location`."""

    known_ids: list[str]
    location: str

    def check_format_conflicts(self, unseen_ids: Iterable[str], unseen_location: str) -> None:
        """Raise `InputError` if an unseen id is numerically equal to a known id."""
        for unseen_id in unseen_ids:
            known_id = self._id_by_canonical_form.get(_canonicalize_id(unseen_id))
            if known_id:
                raise InputError(
                    f"{self.location} has the id {known_id!r} and {unseen_location} has "
                    f"{unseen_id!r}. Ids are compared as text: use the same format in both."
                )

    @cached_property
    def _id_by_canonical_form(self) -> dict[str, str]:
        return {_canonicalize_id(known_id): known_id for known_id in self.known_ids}


def _canonicalize_id(raw_id: str) -> str:
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(raw_id):
        raw_id = f"{float(raw_id):f}"
    match = _ZERO_PADDED_PATTERN.fullmatch(raw_id)
    return match[1] if match else raw_id
