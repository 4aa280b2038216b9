"""Escaping of CSV fields, so that a spreadsheet does not evaluate them as formulas."""

import re
from typing import Any

# The pattern also matches an escaped formula, which is escaped again to keep the mapping injective.
_FORMULA_PATTERN = re.compile(r"[\s']*[=+@-]")
_NEGATIVE_INTEGER_PATTERN = re.compile(r"-\d{1,15}")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would parse it as a formula."""
    if _FORMULA_PATTERN.match(text) and not _NEGATIVE_INTEGER_PATTERN.fullmatch(text):
        return f"'{text}"
    return text


def format_csv_field(text: str) -> str:
    """Escape and quote `text`. Spreadsheets may also split on semicolons and whitespace."""
    text = escape_formula(text)
    if re.search(r'[,;"\s]', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def unescape_formulas(ids: Any) -> Any:
    """Invert `escape_formula` on an Arrow array of ids from a CSV file.

    If any id is an unescaped formula, the file was not escaped, and `ids` is returned unchanged.
    """
    import pyarrow.compute as pc

    if not pc.any(pc.starts_with(ids, "'")).as_py():
        return ids
    formula_mask = pc.match_substring_regex(ids, f"^{_FORMULA_PATTERN.pattern}")
    for text in ids.filter(formula_mask).to_pylist():
        if not text.startswith("'") and escape_formula(text) != text:
            return ids
    return pc.replace_substring_regex(ids, f"^'({_FORMULA_PATTERN.pattern})", r"\1")
