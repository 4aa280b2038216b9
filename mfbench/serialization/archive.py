"""A pickle-free file format for nested arrays: parsed datasets, saved models and checkpoints.

An archive is an uncompressed NumPy `.npz` file with a manifest, `content.json`, that describes the
structure around the arrays. Each array is aligned to a cache line, so that it can be memory-mapped
and shared between processes.
"""

import json
import math
import mmap
import os
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mfbench.serialization.tags import CLASS_BY_TAG, get_tag
from mfbench.utils.errors import InputError
from mfbench.utils.files import atomic_write, remove_stale_temporaries

_MANIFEST_NAME = "content.json"
_ALIGNMENT = 64

# Constants of the ZIP format.
_LOCAL_HEADER_BYTES = 30
_NAME_LENGTH_OFFSET = 26  # in the local header; the length of the extra field follows
_ZIP64_FIELD_BYTES = 20
_EXTRA_FIELD_HEADER_BYTES = 4
_ALIGNMENT_FIELD_ID = 0xD935


class CorruptFileError(Exception):
    """The file is not a valid archive."""


class SerializationError(Exception):
    """A value has an unsupported type. The message is the name of that type."""


def save_archive(path: Path, header: dict[str, Any], value: Any, durable: bool = True) -> None:
    """Write `header` and `value` to `path` atomically. See `atomic_write` for `durable`.

    `value` may contain arrays, sparse matrices, scalars, lists, tuples, dicts, dataclasses and
    named tuples. `header` may contain futures, which are resolved after the arrays are written.
    """
    arrays: dict[int, NDArray[Any]] = {}
    manifest = {"header": header, "value": _encode_value(value, arrays, {})}
    remove_stale_temporaries(path.parent)
    with atomic_write(path, durable) as temporary_path, temporary_path.open("wb") as file:
        temporary_path.chmod(0o600)  # ratings may be private
        with zipfile.ZipFile(file, "w") as zip_file:
            for index, array in arrays.items():
                entry = _make_aligned_entry(f"{index}.npy", file.tell())
                array = np.asarray(array, order="C")
                with zip_file.open(entry, "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                    member.write(array.reshape(-1).view(np.uint8).data)
            manifest_text = json.dumps(manifest, default=Future.result)
            zip_file.writestr(zipfile.ZipInfo(_MANIFEST_NAME), manifest_text)


@dataclass(frozen=True)
class ArrayArchive:
    """An open archive whose manifest has been read, but whose arrays have not."""

    header: dict[str, Any]
    encoded_value: Any
    _file: BufferedReader
    _zip_file: zipfile.ZipFile

    def load_value(
        self, resolve_tag: Callable[[str], type] = CLASS_BY_TAG.__getitem__, map_file: bool = False
    ) -> Any:
        """Decode the stored value from a verified copy of the file in memory.

        `resolve_tag` returns the class for a type tag or raises KeyError. With `map_file`, the
        arrays are instead memory-mapped copy-on-write and are not verified. That is only for a
        private temporary file, because overwriting a mapped file changes them or raises SIGBUS.
        """
        if map_file:
            memory_map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        else:
            memory_map = self._read_verified_copy()
        arrays = {
            int(entry.filename.removesuffix(".npy")): _map_array(memory_map, entry.header_offset)
            for entry in self._zip_file.infolist()
            if entry.filename != _MANIFEST_NAME
        }
        return _decode_value(self.encoded_value, arrays, resolve_tag)

    def _read_verified_copy(self) -> mmap.mmap:
        """Read the file into page-aligned anonymous memory, and verify the ZIP checksums there."""
        size = self._file.seek(0, os.SEEK_END)
        memory_map = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # on Linux, huge pages avoid most page faults
            memory_map.madvise(mmap.MADV_HUGEPAGE)
        self._file.seek(0)
        self._file.readinto(memory_map)
        for entry in self._zip_file.infolist():
            offset = _get_data_offset(memory_map, entry.header_offset)
            if zlib.crc32(memoryview(memory_map)[offset : offset + entry.file_size]) != entry.CRC:
                raise CorruptFileError
        return memory_map


@contextmanager
def open_archive(path: Path) -> Iterator[ArrayArchive]:
    """Open the archive at `path`.

    Exceptions other than InputError and MemoryError, including those of the `with` block, are
    raised as CorruptFileError.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zip_file:
                if any(entry.compress_type for entry in zip_file.infolist()):
                    raise CorruptFileError
                manifest = json.loads(zip_file.read(_MANIFEST_NAME))
                yield ArrayArchive(manifest["header"], manifest["value"], file, zip_file)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile, json and NumPy each raise several exception types
            raise CorruptFileError from error


def get_field_names(cls: Any) -> list[str] | None:
    """Return the field names of a dataclass or a named tuple, or None for any other class."""
    if is_dataclass(cls):
        return [field.name for field in fields(cls)]
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return list(cls._fields)
    return None


def _encode_value(value: Any, arrays: dict[int, NDArray[Any]], index_by_id: dict[int, int]) -> Any:
    """Return `value` as JSON data, and add its arrays to `arrays`, each distinct object once."""

    def encode_elements(elements: Iterable[Any]) -> list[Any]:
        return [_encode_value(element, arrays, index_by_id) for element in elements]

    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        index = index_by_id.setdefault(id(value), len(index_by_id))
        arrays[index] = value
        return {"array": index}
    scipy_sparse = sys.modules.get("scipy.sparse")  # it is slow to import
    if scipy_sparse and scipy_sparse.issparse(value):
        csr = value.tocsr()
        components = encode_elements([csr.data, csr.indices, csr.indptr])
        shape = list(map(int, value.shape))
        return {"sparse": [value.format, scipy_sparse.isspmatrix(value), shape, components]}
    if isinstance(value, np.number | np.bool_):
        return {"scalar": [value.dtype.name, value.item()]}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        if set(map(type, value)) == {str}:
            return {"texts": value}
        return {"list": encode_elements(value)}
    field_names = get_field_names(type(value))
    if field_names is not None:
        tag = get_tag(type(value))
        if not tag:
            raise SerializationError(type(value).__name__)
        field_values = encode_elements(getattr(value, name) for name in field_names)
        return {"object": [tag, dict(zip(field_names, field_values, strict=True))]}
    if isinstance(value, tuple):
        return {"tuple": encode_elements(value)}
    if isinstance(value, dict):
        return {"dict": encode_elements(value.items())}
    raise SerializationError(type(value).__name__)


def _decode_value(
    encoded_value: Any, arrays: dict[int, Any], resolve_tag: Callable[[str], type]
) -> Any:
    def decode_elements(elements: Iterable[Any]) -> list[Any]:
        return [_decode_value(element, arrays, resolve_tag) for element in elements]

    match encoded_value:
        case {"array": index}:
            return arrays[index]
        case {"sparse": [sparse_format, is_matrix, shape, components]}:
            from scipy.sparse import csr_array, csr_matrix  # slow to import

            csr_class = csr_matrix if is_matrix else csr_array
            csr = csr_class(tuple(decode_elements(components)), shape=tuple(shape))
            csr.check_format(full_check=True)  # SciPy's kernels crash on invalid indices
            return csr.asformat(sparse_format)
        case {"scalar": [dtype, scalar]}:
            return np.dtype(dtype).type(scalar)
        case {"texts": strings}:
            return strings
        case {"list": elements}:
            return decode_elements(elements)
        case {"tuple": elements}:
            return tuple(decode_elements(elements))
        case {"dict": items}:
            return dict(decode_elements(items))
        case {"object": [tag, encoded_fields]}:
            cls = resolve_tag(tag)
            if get_field_names(cls) is None:
                raise CorruptFileError
            field_values = decode_elements(encoded_fields.values())
            return cls(**dict(zip(encoded_fields, field_values, strict=True)))
    return encoded_value


def _make_aligned_entry(name: str, header_offset: int) -> zipfile.ZipInfo:
    """Return an entry whose extra field is padded to align its data, as Android's zipalign does.

    The length of a `.npy` header is a multiple of `_ALIGNMENT`, so the array is aligned too.
    """
    header_bytes = _LOCAL_HEADER_BYTES + len(name) + _ZIP64_FIELD_BYTES + _EXTRA_FIELD_HEADER_BYTES
    padding = -(header_offset + header_bytes) % _ALIGNMENT
    entry = zipfile.ZipInfo(name)
    entry.extra = struct.pack("<HH", _ALIGNMENT_FIELD_ID, padding) + bytes(padding)
    return entry


def _get_data_offset(memory_map: mmap.mmap, header_offset: int) -> int:
    """Return the offset of the data of the ZIP entry whose local header is at `header_offset`."""
    name_length, extra_length = struct.unpack_from(
        "<HH", memory_map, header_offset + _NAME_LENGTH_OFFSET
    )
    return int(header_offset + _LOCAL_HEADER_BYTES + name_length + extra_length)


def _map_array(memory_map: Any, header_offset: int) -> NDArray[Any]:
    """Return a view of the array in the ZIP entry whose local header is at `header_offset`."""
    memory_map.seek(_get_data_offset(memory_map, header_offset))
    npy.read_magic(memory_map)
    shape, _, dtype = npy.read_array_header_1_0(memory_map)
    return np.frombuffer(memory_map, dtype, math.prod(shape), memory_map.tell()).reshape(shape)
