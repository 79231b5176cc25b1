"""The small patches of a keyframe that frames are aligned to."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.pyramid import LEVEL_COUNT, NOISE_GAINS, Pyramid
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_cell_indices
from pan_tilt_pose.calibration.rig import Rig

PATCH_SIZE = 8  # pixels
PATCH_Y, PATCH_X = np.mgrid[:PATCH_SIZE, :PATCH_SIZE].reshape(2, -1).astype(np.float32) - np.float32(PATCH_SIZE - 1) / 2
SAMPLE_SCALE = 8192  # the fixed-point 1 of `Template.samples`; int16 halves the reads from main memory
CELL_SIZES = (20, 10, 8, 5)  # pixels, by level: each cell contributes its best patch
NOISE_GRADIENT_GAIN = 0.45  # the variance of one gradient of a level's noise, over that of the noise
MAX_CACHED_TEMPLATES = 200  # each takes 1 ms to build and 0.2 MB to keep, so an atlas cannot hold them all
MIN_CONTRAST = 0.05  # grey levels
ILLUMINATION_BASIS = np.array([v / np.linalg.norm(v) for v in (np.ones_like(PATCH_X), PATCH_X, PATCH_Y)])


class Template(NamedTuple):
    """A keyframe's patches, level by level. Each has its mean and linear ramp removed, so it ignores illumination."""

    level_starts: Array  # (LEVEL_COUNT + 1,) index of each level's first patch, then N
    samples: Array  # (N, 3, PATCH_SIZE**2) int16: the patch at unit norm, then its x and y gradients
    structure_tensors: Array  # (N, 3) the gradients' xx, xy and yy products
    contrasts: Array  # (N,) grey levels
    pixels: Array  # (N, 2) centres in the reduced image
    points: Array  # (N, 3, 3) base frame: the centre times its inverse depth, then its change per pixel in x and in y
    inverse_depths: Array  # (N,)
    noise_sigma: float  # of the reduced image, in grey levels


def build_template(keyframe: Keyframe, rig: Rig) -> Template:
    pyramid = Pyramid.from_image(keyframe.image)
    patches = [_extract_patches(image, size) for image, size in zip(pyramid.levels, CELL_SIZES, strict=True)]
    counts = [len(samples) for samples, _, _ in patches]
    samples, contrasts, centres = map(np.concatenate, zip(*patches, strict=True))
    scales = np.repeat(2.0 ** np.arange(LEVEL_COUNT), counts)[:, None]
    pixels = centres * scales

    # The gradients of noise carry no information on motion.
    xx, xy, yy = (np.einsum("ni,ni->n", samples[:, a], samples[:, b]) for a, b in ((1, 1), (1, 2), (2, 2)))
    noise_energy = NOISE_GRADIENT_GAIN * (pyramid.noise_sigma * np.repeat(NOISE_GAINS, counts) / contrasts) ** 2
    noise_energy = np.minimum(noise_energy, 0.7 * ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)))

    rays = rig.camera.compute_unit_rays(pixels)
    inverse_depths = keyframe.inverse_depth.ravel()[compute_cell_indices(keyframe.image, pixels)].astype(float)
    tangents = rig.camera.compute_ray_jacobian(rays).swapaxes(1, 2) * scales[..., None]
    points = np.hstack([(rays + inverse_depths[:, None] * rig.lens_offset)[:, None], tangents])
    # A pixel without a ray becomes the zero vector, which is outside every lens model's domain.
    points = np.nan_to_num(points.reshape(-1, 3) @ rig.compute_rotation(keyframe.orientation).T).reshape(-1, 3, 3)
    return Template(
        np.cumsum([0, *counts]),
        np.rint(SAMPLE_SCALE * samples.clip(-3.9, 3.9)).astype(np.int16),
        np.column_stack([xx - noise_energy, xy, yy - noise_energy]),
        contrasts.astype(float),
        pixels,
        points,
        inverse_depths,
        pyramid.noise_sigma,
    )


get_template = lru_cache(MAX_CACHED_TEMPLATES)(build_template)


def _extract_patches(image: Array, cell_size: int) -> tuple[Array, Array, Array]:
    """Returns the samples, contrast and centre of each cell's patch with the highest corner response."""
    dx, dy = (cv2.Sobel(image, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.blur(product, (PATCH_SIZE - 2, PATCH_SIZE - 2)) for product in (dx * dx, dx * dy, dy * dy))
    response = xx * yy - xy * xy + 0.02 * (xx + yy) ** 2

    margin = PATCH_SIZE // 2 + 1
    rows, columns = ((side - 2 * margin) // cell_size for side in image.shape)
    top, left = (image.shape[0] - rows * cell_size) // 2, (image.shape[1] - columns * cell_size) // 2
    cells = response[top : top + rows * cell_size, left : left + columns * cell_size]
    cells = cells.reshape(rows, cell_size, columns, cell_size).transpose(0, 2, 1, 3).reshape(rows, columns, -1)
    row_offsets, column_offsets = np.divmod(cells.argmax(axis=2), cell_size)
    y = (top + cell_size * np.arange(rows)[:, None] + row_offsets).ravel() - 0.5
    x = (left + cell_size * np.arange(columns) + column_offsets).ravel() - 0.5

    indices = ((y[:, None] + PATCH_Y) * image.shape[1] + x[:, None] + PATCH_X).astype(int)
    samples = np.stack([channel.ravel()[indices] for channel in (image, dx, dy)], axis=1)
    samples -= (samples.reshape(-1, PATCH_SIZE**2) @ ILLUMINATION_BASIS.T @ ILLUMINATION_BASIS).reshape(samples.shape)
    contrasts = np.linalg.norm(samples[:, 0], axis=1) / PATCH_SIZE
    is_kept = contrasts > MIN_CONTRAST
    samples = samples[is_kept] / (PATCH_SIZE * contrasts[is_kept, None, None])
    samples[:, 1:] -= samples[:, 1:] @ samples[:, 0, :, None] * samples[:, :1]  # a change of gain is not motion
    return samples, contrasts[is_kept], np.column_stack([x, y])[is_kept]
