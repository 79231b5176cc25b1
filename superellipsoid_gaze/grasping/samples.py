"""A scene as oriented surface samples, each with its U, in compact blocks that a kernel can cull and vectorise."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.sensing.point_tree import sort_into_leaves
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.gauge import sample_surface
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import compute_norms

LANES = 32  # samples in a block
NORMAL, SIGMA, FIT_LOGIT, COLUMN_COUNT = 3, 6, 7, 8  # where each field of a sample starts, after its position
SPACING = 0.0065  # metres between samples, at most; less than the thickness of a finger
MIN_DIVISIONS = 3  # samples across a thin part
MAX_PART_SAMPLES = 20_000  # a part of over 0.8 square metres is sampled more sparsely
UNMODELLED_SIGMA = 0.002  # metres
FLARE_SLOPE, FLARE_LENGTH = 0.35, 0.015  # radians; metres along the wall from the rim
MAX_RESTING_GAP, RAISED_PENALTY = 0.015, 2.0  # metres, nats: an object clear of its support may be part of another
MINOR_PART_PENALTY = 0.8  # times ln(largest part's area / own area): a handle or a cap is fitted to few points
NO_OWNER = -1
_BURIED_GAUGE = 0.9  # a sample this deep in another part of its object is no surface


class SampleBlocks(NamedTuple):
    """Positions are relative to `origin`, because they are float32."""

    values: Array  # (B, COLUMN_COUNT * LANES) float32: each column's lanes in turn
    bounds: Array  # (5, B) float32: the centre and radius of a bounding sphere, and the maximum sigma
    owners: Array  # (B,) indices into `scene.objects`, or NO_OWNER
    origin: Array

    @classmethod
    def from_scene(cls, scene: Scene) -> "SampleBlocks":
        """`scene` must have an object. Unmodelled points have zero normals."""
        origin, loose = scene.parts[0].centre, np.zeros((len(scene.unmodelled_points), COLUMN_COUNT))
        loose[:, :NORMAL], loose[:, SIGMA] = scene.unmodelled_points, UNMODELLED_SIGMA
        groups = [_pack_blocks(rows, origin) for rows in (loose, *(_sample_body(b, scene) for b in scene.objects))]
        values = np.concatenate(groups)
        owners = np.repeat(np.arange(NO_OWNER, len(scene.objects)), [len(group) for group in groups])
        return cls(values, _compute_bounds(values), owners, origin)

    def select_blocks(self, indices: Array) -> "SampleBlocks":
        return SampleBlocks(self.values[indices], self.bounds.take(indices, axis=1), self.owners[indices], self.origin)

    def get_columns(self, owner: int) -> Array:
        """Returns (COLUMN_COUNT, N): the samples of one object."""
        blocks = self.values[self.owners == owner].reshape(-1, COLUMN_COUNT, LANES)
        return np.ascontiguousarray(blocks.transpose(1, 0, 2)).reshape(COLUMN_COUNT, -1)


def _sample_body(body: Body, scene: Scene) -> Array:
    """Returns (N, COLUMN_COUNT) samples of the surface that is neither inside the object nor under its support."""
    rows, support = [np.empty((0, COLUMN_COUNT))], scene.find_support(body.parts[0].centre)
    areas = np.array([part.box_area for part in body.parts])
    for part, penalty in zip(body.parts, MINOR_PART_PENALTY * np.log(areas.max() / areas), strict=True):
        points, normals = _sample_part(part)
        is_exposed = np.ones(len(points), bool) if support is None else support.compute_heights(points) > 0
        for other in body.parts:
            if other is not part:
                is_exposed &= other.gauge(points) > _BURIED_GAUGE
        if is_exposed.any():
            points, normals = points[is_exposed], normals[is_exposed]
            logits = np.full(len(points), _compute_fit_logit(part, penalty))
            rows.append(np.column_stack([points, normals, part.uncertainty(points), logits]))
    samples = np.concatenate(rows)
    if support is not None and support.compute_heights(samples[:, :NORMAL]).min(initial=math.inf) > MAX_RESTING_GAP:
        samples[:, FIT_LOGIT] -= RAISED_PENALTY
    return samples


def _compute_fit_logit(part: Model, penalty: float) -> float:
    """Returns the log odds that the true surface has the model's form at the scale of a finger. See `LOGIT_GAINS`.

    U bounds the position of a surface; the bumps that decide the first contact show in the residuals.
    """
    unreturned = 0.0 if part.discrepancy is None else part.discrepancy.unreturned_fraction
    roughness = math.log(1e3 * part.discrepancy_rms + 0.3)
    return max(3.6 - 3.2 * roughness - 22 * part.violation_fraction - 12 * unreturned - penalty, -0.5)


def _sample_part(part: Model) -> tuple[Array, Array]:
    points, normals = _sample_solid(part.outer)
    if part.cavity is None:
        return points, normals
    inner, inner_normals = _sample_solid(part.cavity)
    is_outer, is_inner = part.cavity.gauge(points) >= 1, part.outer.gauge(inner) <= 1
    points, outwards = (
        np.vstack([points[is_outer], inner[is_inner]]),
        np.vstack([normals[is_outer], inner_normals[is_inner]]),
    )
    points, outwards = _flare_rim(points, outwards, part.rotation[:, 2])
    outwards[np.count_nonzero(is_outer) :] *= -1
    return points, outwards


def _flare_rim(points: Array, outwards: Array, axis: Array) -> tuple[Array, Array]:
    """Bends the top of a vessel's wall outwards. A superellipsoid curls inwards there; most real rims have a lip."""
    heights, upwards = points @ axis, axis - (outwards @ axis)[:, None] * outwards
    sines = compute_norms(upwards) + 1e-6  # of the wall's slope
    lengths = (FLARE_LENGTH - (heights.max(initial=-math.inf) - heights) / sines).clip(0)
    normals = outwards - (FLARE_SLOPE * (lengths > 0) / sines)[:, None] * upwards
    return points + FLARE_SLOPE * lengths[:, None] * outwards, normals / compute_norms(normals)[:, None]


def _sample_solid(shape: Superellipsoid) -> tuple[Array, Array]:
    """Projects an even grid on the bounding box. `surface` would leave gaps along a slender shape."""
    spacing = max(SPACING, math.sqrt(shape.box_area / MAX_PART_SAMPLES), shape.size.max() / 500)
    divisions = np.maximum(np.ceil(2 * shape.size / spacing).astype(np.int64), MIN_DIVISIONS)
    points, normals, _ = sample_surface(shape.vector, _build_box_grid(divisions))
    return points, normals


@kernel
def _build_box_grid(divisions: Array) -> Array:
    """Returns the centres of the cells on the faces of the cube [-1, 1]^3."""
    a, b, c = divisions[0], divisions[1], divisions[2]
    grid, row = np.empty((2 * (a * b + b * c + c * a), 3)), 0
    for axis in range(3):
        first, second = (axis + 1) % 3, (axis + 2) % 3
        for side in (-1.0, 1.0):
            for i in range(divisions[first]):
                for j in range(divisions[second]):
                    grid[row, axis], grid[row, first] = side, (2 * i + 1) / divisions[first] - 1
                    grid[row, second] = (2 * j + 1) / divisions[second] - 1
                    row += 1
    return grid


def _pack_blocks(rows: Array, origin: Array) -> Array:
    """Returns `rows` as blocks of neighbours. Copies of the last row fill the last block."""
    rows[:, :NORMAL] -= origin
    order = sort_into_leaves(rows, LANES).take(np.arange(LANES * math.ceil(len(rows) / LANES)), mode="clip")
    blocks = rows.take(order, axis=0).reshape(-1, LANES, COLUMN_COUNT).transpose(0, 2, 1)
    return np.ascontiguousarray(blocks, np.float32).reshape(-1, COLUMN_COUNT * LANES)


@kernel
def _compute_bounds(values: Array) -> Array:
    bounds = np.zeros((5, len(values)), np.float32)
    for block in range(len(values)):
        row, square = values[block], 0.0
        for axis in range(3):
            low = high = row[axis * LANES]
            for i in range(axis * LANES, (axis + 1) * LANES):
                low, high = min(low, row[i]), max(high, row[i])
            bounds[axis, block] = (low + high) / 2
        for i in range(LANES):
            x, y, z = (
                row[i] - bounds[0, block],
                row[LANES + i] - bounds[1, block],
                row[2 * LANES + i] - bounds[2, block],
            )
            square, bounds[4, block] = max(square, x * x + y * y + z * z), max(bounds[4, block], row[SIGMA * LANES + i])
        bounds[3, block] = math.sqrt(square)
    return bounds
