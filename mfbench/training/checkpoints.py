"""Periodic checkpoints from which an interrupted fit resumes with identical results."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from inspect import isroutine
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm, FitContext
from mfbench.algorithms.registry import find_class_by_tag
from mfbench.kernels.jit import Stopwatch
from mfbench.serialization.archive import (
    CorruptFileError,
    SerializationError,
    get_field_names,
    open_archive,
    save_archive,
)
from mfbench.utils.console import log_info
from mfbench.utils.errors import DivergenceError
from mfbench.utils.hashing import compute_digest, compute_source_digest

SAVE_INTERVAL_SECONDS = 60.0
_MIN_FIT_TO_SAVE_TIME_RATIO = 20  # limits the checkpoint overhead to 5% of the fit time
_MAX_AGE_SECONDS = 30 * 86_400
_SCALAR_TYPES = str | int | float | np.generic
# Earlier releases named the directory by the source digest alone.
_DIRECTORY_NAME_PATTERN = (
    r"(?P<source>[0-9a-f]{16})(?:\.(?P<algorithm>.+)\.(?P<plugin>[0-9a-f]{16})\.\w+)?"
)


def prepare_checkpoint_directory(root: Path, algorithm: Algorithm, key: str) -> Path:
    """Return the checkpoint directory under `root` for the run identified by `key`.

    Also delete checkpoints under `root` that are over 30 days old, or that were written by a
    different version of mfbench or of the algorithm's plugin.
    """
    source_digest = compute_source_digest()
    algorithm_name = algorithm.get_name()
    plugin_digest = compute_digest(algorithm.plugin_origin)
    for directory in root.glob("*/"):
        match = re.fullmatch(_DIRECTORY_NAME_PATTERN, directory.name)
        if not match:
            continue
        source_changed = match["source"] != source_digest
        plugin_changed = match["algorithm"] == algorithm_name and match["plugin"] != plugin_digest
        with suppress(OSError):
            is_expired = time.time() - directory.stat().st_mtime > _MAX_AGE_SECONDS
            if is_expired or source_changed or plugin_changed:
                shutil.rmtree(directory)
    return root / f"{source_digest}.{algorithm_name}.{plugin_digest}.{key}"


def delete_checkpoints(directory: Path) -> None:
    """Delete `directory`, and its parent if that becomes empty."""
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        directory.parent.rmdir()


@contextmanager
def enable_checkpoints(
    directory: Path | None, stopwatch: Stopwatch, context: FitContext, trace: object
) -> Iterator[FitContext]:
    """Yield a copy of `context` whose `epochs` iterator saves checkpoints in `directory`.

    The checkpoints are deleted when the fit finishes or diverges, and kept if it is interrupted.
    A `directory` of None disables checkpointing.
    """
    if directory is None:
        yield context
        return
    manager = CheckpointManager(directory, stopwatch, (context.rng, trace))
    try:
        yield replace(context, epochs=manager.iter_epochs)
    except DivergenceError:
        delete_checkpoints(directory)
        raise
    delete_checkpoints(directory)


@dataclass
class CheckpointManager:
    """Checkpoints of one fit, with one file per epoch loop. A loop without a file is rerun."""

    directory: Path
    stopwatch: Stopwatch
    shared_state: tuple[Any, ...]
    """State that is saved with every loop."""
    _loop_count: int = 0
    _next_save_time: float = field(default_factory=lambda: time.monotonic() + SAVE_INTERVAL_SECONDS)

    def iter_epochs(self, count: int, *state: Any) -> Iterator[int]:
        """Restore `state` in place, and yield the remaining epoch indices below `count`."""
        self._loop_count += 1
        path = self.directory / f"{self._loop_count}.npz"
        state = (*self.shared_state, *state)
        for epoch in range(self._restore_checkpoint(path, state), count):
            yield epoch
            if time.monotonic() >= self._next_save_time or (epoch + 1 == count and path.exists()):
                self._save_checkpoint(path, state, epoch + 1)

    def _save_checkpoint(self, path: Path, state: Any, completed_epochs: int) -> None:
        start_time = time.monotonic()
        header = {"done": completed_epochs, "seconds": self.stopwatch.get_elapsed_seconds()}
        with self.stopwatch.pause():
            try:
                if any(isinstance(element, _SCALAR_TYPES) for element in state):
                    raise SerializationError("scalar, which must be wrapped in a list or a dict")
                save_archive(path, header, _capture_state(state))
            except OSError as error:
                log_info(f"Continuing without a checkpoint: {error}.")
            except SerializationError as error:
                log_info(f"Continuing without a checkpoint: the training state contains a {error}.")
        end_time = time.monotonic()
        self._next_save_time = end_time
        if SAVE_INTERVAL_SECONDS:
            min_fit_seconds = _MIN_FIT_TO_SAVE_TIME_RATIO * (end_time - start_time)
            self._next_save_time += max(SAVE_INTERVAL_SECONDS, min_fit_seconds)

    def _restore_checkpoint(self, path: Path, state: Any) -> int:
        """Restore `state` and return the number of completed epochs, or 0 without a valid file."""
        try:
            with open_archive(path) as archive:
                header = archive.header
                saved_state = archive.load_value(find_class_by_tag)
        except (OSError, CorruptFileError):
            return 0
        _restore_state(state, saved_state)
        self.stopwatch.set_elapsed_seconds(header["seconds"])
        log_info(f"Resuming from a checkpoint after epoch {header['done']}.")
        return int(header["done"])


def _capture_state(value: Any) -> Any:
    """Return the serializable state of `value`: its `state_fields`, or else all its attributes."""
    if value is None or isinstance(value, np.ndarray | _SCALAR_TYPES):
        return value
    if isinstance(value, np.random.Generator):
        return dict(value.bit_generator.state)
    if isinstance(value, dict):
        return {name: _capture_state(element) for name, element in value.items()}
    if hasattr(value, "state_fields"):
        return {name: _capture_state(getattr(value, name)) for name in value.state_fields}
    field_names = get_field_names(type(value))
    if field_names is not None:
        # Keep the type: a restored list may need instances that the new process has not created.
        return type(value)(**{name: _capture_state(getattr(value, name)) for name in field_names})
    if isinstance(value, list | tuple):
        return type(value)(map(_capture_state, value))
    if isroutine(value) or not hasattr(value, "__dict__"):
        raise SerializationError(type(value).__name__)
    return _capture_state(vars(value))


def _restore_state(value: Any, saved_state: Any) -> Any:
    """Return `value` set to `saved_state`, in place where possible so that aliases stay valid."""
    if value is None or saved_state is None or isinstance(value, _SCALAR_TYPES):
        return saved_state
    if isinstance(value, np.ndarray):
        if (value.shape, value.dtype) != (saved_state.shape, saved_state.dtype):
            return saved_state
        value[...] = saved_state
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = saved_state
    elif isinstance(value, list):
        value[:] = [*map(_restore_state, value, saved_state), *saved_state[len(value) :]]
    elif isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_restore_state, value, saved_state))
    else:
        fields = value if isinstance(value, dict) else vars(value)
        saved_fields = saved_state if isinstance(saved_state, dict) else vars(saved_state)
        if isinstance(value, dict):
            for name in fields.keys() - saved_fields.keys():
                del fields[name]
        fields.update(
            {name: _restore_state(fields.get(name), state) for name, state in saved_fields.items()}
        )
    return value
