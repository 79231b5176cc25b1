"""The keyframes blended on a sphere: it renders the network's training views, and is searched without a network."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.calibration.alignment.pyramid import COARSEST_SCALE, Pyramid
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.edge_features import compute_edge_features
from pan_tilt_pose.methods.equirectangular import Grid, blend_keyframes, compute_view_angles

MIN_RELATIVE_PEAK = 0.7  # of the highest correlation
SEARCH_MARGIN = 0.4  # view angles beyond the outermost keyframes


class Panorama:
    """Equirectangular in true angles: columns run left from a pan of zero, and rows run up.

    A *thumbnail* is a view at the pyramid's coarsest level. One of its pixels spans two cells.
    """

    def __init__(self, keyframes: Sequence[Keyframe], rig: Rig) -> None:
        self._rig = rig
        camera, angles = rig.camera, np.array([keyframe.orientation[:2] for keyframe in keyframes])
        rows, columns = np.mgrid[: camera.height : COARSEST_SCALE, : camera.width : COARSEST_SCALE]
        rays = camera.compute_unit_rays(np.dstack([columns, rows]))
        self._rays = np.where(np.isnan(rays), (0, 0, 1), rays)
        self._view_radius = math.acos(self._rays[..., 2].min())
        self._column_count = 2 * round(math.tau * camera.fx / COARSEST_SCALE)
        self._cell_angle = math.tau / self._column_count
        margin = SEARCH_MARGIN * rig.view_angle
        low, high = angles.min(axis=0) - margin, angles.max(axis=0) + margin
        self._bottom, top = max(low[1] - self._view_radius, -math.pi / 2), min(high[1] + self._view_radius, math.pi / 2)
        self._row_count = 2 + math.ceil((top - self._bottom) / self._cell_angle)
        grid = Grid(0.0, self._bottom, self._cell_angle, (self._row_count, self._column_count))
        blend, is_covered = blend_keyframes(grid, keyframes, map(_compute_layers, keyframes), rig)
        self._grey, edges = np.where(is_covered, blend[..., 0], blend[is_covered, 0].mean()), blend[..., 1]

        # At a fixed tilt, panning shifts a view along the rows. Even and odd columns are stored separately, for two
        # revolutions, so that what one pixel sees at all pans is a contiguous run of memory.
        step, width = 2 * self._cell_angle, self._column_count
        self._pans, self._tilts = np.arange(low[0], high[0], step)[: width // 2], np.arange(low[1], high[1], step)
        self._edges = np.tile(edges.reshape(self._row_count, -1, 2).transpose(0, 2, 1), 2).ravel()
        columns, rows = np.rint([self._project_view(low[0], tilt) for tilt in self._tilts]).astype(int).swapaxes(0, 1)
        run_starts = (2 * rows.clip(0, self._row_count - 1) + columns % 2) * width + columns % width // 2
        self._run_starts, pixel_count = run_starts.reshape(len(self._tilts), -1), run_starts[0].size
        energies = _sum_runs(np.ones(pixel_count, np.float32), self._edges**2, self._run_starts, len(self._pans))
        self._norms = np.sqrt(energies + 0.05 * pixel_count)

    def correlate_features(self, features: Array) -> Array:
        """Returns the correlation of a frame's features with the map's, at every tilt (rows) and pan."""
        weights = features.ravel() / math.sqrt(np.vdot(features, features) + 1)
        return np.asarray(_sum_runs(weights, self._edges, self._run_starts, len(self._pans)) / self._norms)

    def find_peaks(self, features: Array, max_count: int) -> Array:
        """Returns the (N, 3) orientations at the highest local maxima of `correlate_features`, best first."""
        scores = self.correlate_features(features)
        rows, columns = np.nonzero(
            (scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8))) & (scores > MIN_RELATIVE_PEAK * scores.max())
        )
        best = np.argsort(-scores[rows, columns])[:max_count]
        return np.column_stack([self._pans[columns[best]], self._tilts[rows[best]], np.full(len(best), self._rig.roll)])

    def render_thumbnails(self, pans: Array, tilt: float) -> list[Array]:
        columns, rows = self._project_view(0.0, tilt).astype(np.float32)
        return [
            cv2.remap(self._grey, columns + shift, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            for shift in (pans / self._cell_angle % self._column_count).tolist()
        ]

    def _project_view(self, pan: float, tilt: float) -> Array:
        """Returns the column and the row of each pixel of a thumbnail."""
        angles = compute_view_angles(self._rays @ self._rig.compute_rotation(np.array([pan, tilt, self._rig.roll])).T)
        return np.moveaxis((angles - (0.0, self._bottom)) / self._cell_angle, -1, 0)


def _compute_layers(keyframe: Keyframe) -> Array:
    """Returns a thumbnail's grey levels and edge features."""
    grey = Pyramid.from_image(keyframe.image).levels[-1]
    return np.dstack([grey, compute_edge_features(grey)])


@compile_kernel(fastmath=True)
def _sum_runs(weights: Array, values: Array, run_starts: Array, length: int) -> Array:
    """Returns, for each row of `run_starts`, the weighted sum of the runs of `values` that start there."""
    sums = np.zeros((len(run_starts), length), np.float32)
    unrolled_count = len(weights) - len(weights) % 4
    for row in range(len(run_starts)):
        starts, row_sums = run_starts[row], sums[row]
        for i in range(0, unrolled_count, 4):  # four runs at a time save three quarters of the stores
            a, b, c, d = values[starts[i] :], values[starts[i + 1] :], values[starts[i + 2] :], values[starts[i + 3] :]
            wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
            for column in range(length):
                row_sums[column] += wa * a[column] + wb * b[column] + wc * c[column] + wd * d[column]
        for i in range(unrolled_count, len(weights)):
            row_sums += weights[i] * values[starts[i] : starts[i] + length]
    return sums
