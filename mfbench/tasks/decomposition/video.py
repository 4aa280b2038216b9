"""Video with a slowly varying background (low rank) and moving objects (sparse)."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.datasets.planted import MAX_ELEMENT_COUNT, Matrix
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.kernels.low_rank import LowRank
from mfbench.tasks.provider import ProblemProvider

_DEFAULT_FRAME_COUNT = 120


class VideoProvider(ProblemProvider):
    """A grayscale video as a pixel-by-frame matrix."""

    planted_only_fields = ("height", "width", "objects", "noise")
    is_file_problem_random = False

    height: int = Field(60, ge=8)
    """Frame height in pixels."""
    width: int = Field(80, ge=8)
    """Frame width in pixels."""
    objects: int = Field(3, ge=1, le=100)
    """Number of moving objects."""
    noise: float = Field(2.0, ge=0, le=255)
    """Standard deviation of the pixel noise, in gray levels from 0 to 255."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        element_count = self.height * self.width * (self.frames or _DEFAULT_FRAME_COUNT)
        if element_count > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"`height` × `width` × `frames` must be at most {MAX_ELEMENT_COUNT:,}; "
                f"got {element_count:,}"
            )
        return self

    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        return {"train": ObservedMatrix.from_dense(table.values), "needs_reference": True}

    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        """Render discs that move over a rank-2 background: a checkerboard and a spotlight."""
        y, x = np.indices((self.height, self.width)).reshape(2, -1, 1) / self.height
        times = np.linspace(0, 1, self.frames or _DEFAULT_FRAME_COUNT)
        texture = 90 + 40 * y + 25 * ((5 * x // 1 + 4 * y // 1) % 2) + rng.normal(0, 4, x.shape)
        spotlight = 60 * np.exp(-8 * ((x - rng.uniform(0, x.max())) ** 2 + (y - 0.2) ** 2))
        gains = np.c_[1 + 0.15 * np.sin(5 * times), np.sin(7 * times + rng.uniform(0, 3)) ** 2]
        basis_images = np.c_[texture, spotlight]
        background = basis_images @ gains.T
        frames: Matrix = background.copy()
        for object_index in range(self.objects):
            start_position = rng.random()
            velocity = rng.choice([-1, 1]) * rng.uniform(1, 2)
            center_x = (start_position + velocity * times) % 1 * x.max()
            center_y = rng.uniform(0.3, 0.7) + 0.2 * np.sin(rng.uniform(3, 9) * times)
            intensity = 235 if object_index % 2 else 25
            frames[(x - center_x) ** 2 + (y - center_y) ** 2 < 0.1**2] = intensity
        threshold = max(4 * self.noise, 10)
        is_foreground = np.abs(frames - background).ravel() > threshold
        train = ObservedMatrix.from_dense(frames + rng.normal(0, self.noise, frames.shape))
        truth = LowRank(basis_images, gains)
        return {"train": train, "truth": truth, "outliers": is_foreground, "threshold": threshold}
