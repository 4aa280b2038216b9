"""An append-only JSON Lines file of finished tuning trials, from which a search resumes."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class TrialJournal:
    """The finished trials of one search, stored at `path`, or only in memory if it is None.

    It needs no lock. A line that a crash or a concurrent write corrupts is skipped, so only that
    trial runs again.
    """

    path: Path | None
    entries: list[dict[str, Any]] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if not self.path or not self.path.exists():
            return
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError):
                entry = json.loads(line)
                if isinstance(entry, dict) and "params" in entry:
                    self.entries.append(entry)

    def find_entry(self, params: dict[str, Any]) -> dict[str, Any] | None:
        """Return the stored fields of the trial with `params`, or None if it has not run."""
        # Compare as JSON, in which a tuple equals the list that it is read back as.
        key = json.dumps(params)
        return next((entry for entry in self.entries if json.dumps(entry["params"]) == key), None)

    def append_entry(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                # The leading newline terminates a truncated last line.
                file.write(f"\n{json.dumps(entry)}".encode())
