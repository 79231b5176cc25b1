"""Keyframes blended on a grid of true pan and tilt."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.alignment.matching import kernel, project_ray
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import KernelRig, Rig, compute_directions


class Grid(NamedTuple):
    """Columns run left and rows run up. It may span more than one revolution."""

    first_pan: float
    first_tilt: float
    cell_angle: float
    shape: tuple[int, int]  # rows, columns

    @classmethod
    def from_union(cls, grids: Sequence["Grid"]) -> "Grid":
        """Returns the bounding box of grids whose cells coincide."""
        origins, cell = np.array([(grid.first_tilt, grid.first_pan) for grid in grids]), grids[0].cell_angle
        tilt, pan = origins.min(axis=0).tolist()
        rows, columns = (np.rint((origins - (tilt, pan)) / cell).astype(int) + [grid.shape for grid in grids]).max(0)
        return cls(pan, tilt, cell, (rows, columns))

    @property
    def pans(self) -> Array:
        return self.first_pan + self.cell_angle * np.arange(self.shape[1])

    @property
    def tilts(self) -> Array:
        return self.first_tilt + self.cell_angle * np.arange(self.shape[0])

    def compute_directions(self) -> Array:
        return compute_directions(np.dstack(np.meshgrid(self.pans, self.tilts)))

    def crop(self, image: Array, part: "Grid") -> Array:
        """Returns the cells of `part` from an image on this grid."""
        row = round((part.first_tilt - self.first_tilt) / self.cell_angle)
        column = round((part.first_pan - self.first_pan) / self.cell_angle)
        return image[row : row + part.shape[0], column : column + part.shape[1]]


def compute_view_angles(directions: Array) -> Array:
    """Returns the (..., 2) pan and tilt of (..., 3) directions in the base frame."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1)


def blend_keyframes(
    grid: Grid, keyframes: Sequence[Keyframe], images: Iterable[Array], rig: Rig
) -> tuple[Array, Array]:
    """Returns the blend, 0 where no keyframe reaches, and the mask of the cells that one does.

    `images` are (H, W, 3 or fewer) float32, one for each keyframe, at any level of its pyramid. Each is weighted by a
    squared Hann window.
    """
    camera, sums = rig.camera, np.zeros(0, np.float32)
    border = camera.compute_unit_rays(np.mgrid[: camera.width : 17j, : camera.height : 17j].reshape(2, -1).T)
    radius = math.acos(np.nanmin(border[:, 2]))
    for keyframe, image in zip(keyframes, images, strict=True):
        height, width, channel_count = image.shape
        if not sums.size:
            sums = np.zeros((*grid.shape, channel_count + 1), np.float32)
            x_window, y_window = (np.hanning(side + 2)[1:-1] ** 2 for side in (width, height))
        rotation = rig.compute_rotation(keyframe.orientation)
        rows, columns = _find_bounding_cells(grid, rotation[:, 2], radius)
        if not (rows.size and columns.size):
            continue
        pans, tilts, scale = grid.pans[columns], grid.tilts[rows], width / camera.width
        pixels = _project_cells(pans, tilts, rotation, rig.kernel_rig, scale, radius)
        samples = cv2.remap(image, pixels, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        _add_samples(sums, rows, columns, np.atleast_3d(samples), pixels, x_window, y_window)
    is_covered = sums[..., -1] > 0
    return sums[..., :-1] / np.where(is_covered, sums[..., -1], 1)[..., None], is_covered


@kernel
def _project_cells(pans: Array, tilts: Array, rotation: Array, rig: KernelRig, scale: float, radius: float) -> Array:
    """Returns each tilt's (rows) and pan's pixel, times `scale`. It is 0 beyond `radius` from the optical axis."""
    pixels, min_cosine = np.zeros((len(tilts), len(pans), 2), np.float32), math.cos(radius)
    pan_cosines, pan_sines, r = np.cos(pans), np.sin(pans), rotation
    for row in range(len(tilts)):
        tilt_cosine, z = math.cos(tilts[row]), math.sin(tilts[row])
        for column in range(len(pans)):
            x, y = tilt_cosine * pan_cosines[column], tilt_cosine * pan_sines[column]
            depth = x * r[0, 2] + y * r[1, 2] + z * r[2, 2]
            if depth <= min_cosine:
                continue
            ray = x * r[0, 0] + y * r[1, 0] + z * r[2, 0], x * r[0, 1] + y * r[1, 1] + z * r[2, 1], depth
            u, v, _, _, margin = project_ray(ray, rig)
            if margin > 0:
                pixels[row, column, 0] = scale * (rig.fx * u + rig.cx)
                pixels[row, column, 1] = scale * (rig.fy * v + rig.cy)
    return pixels


@kernel
def _add_samples(
    sums: Array, rows: Array, columns: Array, samples: Array, pixels: Array, x_window: Array, y_window: Array
) -> None:
    """Adds the weighted samples whose pixels are inside the windows to `sums`, and the weights to its last channel."""
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            x, y = pixels[i, j, 0], pixels[i, j, 1]
            if 0 < x < len(x_window) - 1 and 0 < y < len(y_window) - 1:
                weight = _interpolate_window(x_window, x) * _interpolate_window(y_window, y) + 1e-6
                for channel in range(samples.shape[2]):
                    sums[row, column, channel] += weight * samples[i, j, channel]
                sums[row, column, -1] += weight


@kernel
def _interpolate_window(window: Array, position: float) -> float:
    index = int(position)
    return float(window[index] + (position - index) * (window[index + 1] - window[index]))


def _find_bounding_cells(grid: Grid, optical_axis: Array, radius: float) -> tuple[Array, Array]:
    """Returns the rows and the columns of the bounding box of a cone."""
    pan, tilt = compute_view_angles(optical_axis).tolist()
    half_width = math.pi if abs(tilt) + radius >= math.pi / 2 else math.asin(math.sin(radius) / math.cos(tilt))
    return np.flatnonzero(abs(grid.tilts - tilt) < radius), np.flatnonzero(
        abs(wrap_angle(grid.pans - pan)) <= half_width
    )
