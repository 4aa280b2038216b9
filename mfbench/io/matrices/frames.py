"""Readers of videos and image sequences, as a matrix with one grayscale frame per column."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from mfbench.io.archives import ArchiveMember, iter_members
from mfbench.io.matrices.labelled_matrix import LabelledMatrix, MatrixFormat, check_matrix_memory
from mfbench.utils.errors import InputError, describe_missing_extra

IMAGE_EXTENSIONS = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
VIDEO_EXTENSIONS = (
    ".avi",
    ".gif",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".webm",
    ".wmv",
)

_MEMORY_HINT = "Set a smaller `frames`, or reduce the resolution"


def read_images(path: Path, image_locations: list[str], max_frames: int | None) -> LabelledMatrix:
    """Read the first `max_frames` of `image_locations` in natural sort order (2 before 10)."""
    frame_locations = sorted(image_locations, key=_get_natural_sort_key)[:max_frames]
    location_set = set(frame_locations)
    located_frames = (
        (member.location, _read_grayscale_image(member, len(frame_locations)))
        for member in iter_members(path)
        if member.location in location_set
    )
    frame_by_location = dict(_validate_frame_shapes(located_frames))
    frames = [frame_by_location[location] for location in frame_locations]
    return _stack_frames(frames, "frames", {})


def read_video(path: Path, max_frames: int | None) -> LabelledMatrix:
    """Read the first `max_frames` frames of a video, applying its rotation metadata."""
    if message := describe_missing_extra("av", "video"):
        raise InputError(f"{path}: {message}")
    import av

    # A playlist with a video extension could otherwise make FFmpeg open other files and URLs.
    ffmpeg_options = {"protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, "r", options=ffmpeg_options) as container:
        if not container.streams.video:
            raise InputError(f"{path} has no video stream. Choose a video file.")
        stream = container.streams.video[0]
        pixel_count = stream.codec_context.width * stream.codec_context.height
        declared_frame_count = min(stream.frames, max_frames or stream.frames)
        check_matrix_memory(path, pixel_count, max(declared_frame_count, 1), _MEMORY_HINT)
        located_frames = (
            (
                f"{path}, frame {frame_number}",
                np.rot90(frame.to_ndarray(format="gray"), frame.rotation // 90),
            )
            for frame_number, frame in enumerate(islice(container.decode(stream), max_frames), 1)
        )
        frames = []
        for _, frame in _validate_frame_shapes(located_frames):
            frames.append(frame)
            # Not every container declares its frame count.
            check_matrix_memory(path, pixel_count, len(frames), _MEMORY_HINT)
        return _stack_frames(frames, "video", {"rate": stream.guessed_rate or 25})


def _read_grayscale_image(member: ArchiveMember, frame_count: int) -> NDArray[Any]:
    try:
        with Image.open(member.stream) as image:
            pixel_count = image.width * image.height
            check_matrix_memory(member.location, pixel_count, frame_count, _MEMORY_HINT)
            oriented_image = ImageOps.exif_transpose(image) or image
            if oriented_image.mode.startswith(("I", "F")):  # conversion to 8 bits would clip
                return np.asarray(oriented_image)
            return np.asarray(oriented_image.convert("L"))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{member.location} is not a valid image. Replace or remove it.") from None


def _validate_frame_shapes(
    located_frames: Iterable[tuple[str, NDArray[Any]]],
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each (location, frame), and raise if a frame's shape differs from the first one's."""
    expected_shape = None
    for location, frame in located_frames:
        expected_shape = expected_shape or frame.shape
        if frame.shape != expected_shape:
            raise InputError(
                f"{location} has {frame.shape[1]} × {frame.shape[0]} pixels, not "
                f"{expected_shape[1]} × {expected_shape[0]}. All frames must have the same size."
            )
        yield location, frame


def _stack_frames(
    frames: list[NDArray[Any]], file_format: MatrixFormat, format_metadata: dict[str, Any]
) -> LabelledMatrix:
    frames = frames or [np.zeros((0, 0))]
    values = np.array([frame.ravel() for frame in frames]).T.astype(np.float64, order="C")
    return LabelledMatrix(
        values, file_format, frame_shape=frames[0].shape, format_metadata=format_metadata
    )


def _get_natural_sort_key(name: str) -> list[Any]:
    tokens = re.split(r"(\d+)", name.lower())
    return [int(token) if i % 2 else token for i, token in enumerate(tokens)]
