"""The overview plot of a decomposition."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mfbench.estimators.decomposition.solver import Parts
from mfbench.estimators.decomposition.writers import make_grayscale_frames
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.kernels.low_rank import Matrix

_PLOTTED_FRAME_COUNT = 3
_MAX_HEATMAP_SIZE = 300


def save_decomposition_plot(table: LabelledMatrix, decomposition: Parts, path: Path) -> None:
    """Save sample frames if the columns of `table` are images, and heatmaps otherwise."""
    if table.frame_shape:
        figure = _plot_frames(table, decomposition)
    else:
        figure = _plot_heatmaps(decomposition)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _plot_frames(table: LabelledMatrix, decomposition: Parts) -> Figure:
    """Plot the original, background and foreground of evenly spaced frames."""
    assert table.frame_shape
    height, width = table.frame_shape
    frame_count = decomposition.matrix.shape[1]
    midpoints = (np.arange(_PLOTTED_FRAME_COUNT) + 0.5) * frame_count // _PLOTTED_FRAME_COUNT
    frame_indices = np.unique(midpoints).astype(int)
    figure_height = 0.4 + 2.9 * min(height / width, 2) * len(frame_indices)
    figure = Figure((9, figure_height), layout="constrained")
    axes_grid = figure.subplots(len(frame_indices), 3, squeeze=False)
    for axes_row, frame_index in zip(axes_grid, frame_indices, strict=True):
        images = make_grayscale_frames(table, decomposition, frame_index)
        for axes, image in zip(axes_row, images, strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
        axes_row[0].set_ylabel(f"Frame {frame_index + 1}")
    for axes, title in zip(axes_grid[0], ("Original", "Background", "Foreground"), strict=True):
        axes.set_title(title)
    return figure


def _plot_heatmaps(decomposition: Parts) -> Figure:
    """Plot the top left submatrix, because downsampling would average the outliers away."""
    window = np.s_[:_MAX_HEATMAP_SIZE, :_MAX_HEATMAP_SIZE]
    matrix = decomposition.matrix[window]
    low_rank = decomposition.low_rank[window]
    sparse = decomposition.sparse[window]
    noise = matrix - low_rank - sparse
    lower_percentile, upper_percentile = np.nanpercentile(decomposition.low_rank, [0.5, 99.5])
    value_limits = float(lower_percentile), float(upper_percentile)
    panels = [
        ("Matrix", matrix, "viridis", value_limits),
        (f"Low rank ({len(decomposition.svd.values)})", low_rank, "viridis", value_limits),
        ("Sparse", sparse, "RdBu_r", _compute_symmetric_limits(sparse)),
        ("Noise", noise, "RdBu_r", _compute_symmetric_limits(noise)),
    ]
    figure = Figure((12, 3.8), layout="constrained")
    for axes, panel in zip(figure.subplots(1, 4), panels, strict=True):
        title, values, colormap, (vmin, vmax) = panel
        image = axes.imshow(
            values, colormap, vmin=vmin, vmax=vmax, aspect="auto", interpolation="none"
        )
        figure.colorbar(image, location="bottom").ax.locator_params(nbins=4)
        axes.set_title(title)
    if matrix.shape != decomposition.matrix.shape:
        figure.suptitle("The first {} rows and {} columns".format(*matrix.shape))
    return figure


def _compute_symmetric_limits(values: Matrix) -> tuple[float, float]:
    """Return colour limits at plus and minus the 95th percentile of the nonzero magnitudes."""
    magnitudes = np.abs(values[np.abs(values) > 0])
    limit = float(np.percentile(magnitudes, 95)) if len(magnitudes) else 1.0
    return -limit, limit
