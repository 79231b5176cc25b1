"""Kernels that resample one view on an angular grid, as oriented points that are linked to their neighbours."""

import math

import numpy as np
from numba import float32, int32

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.projection import RADIANS_PER_UNIT, Projection
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import dot_row, subtract_rows

MIN_CELL_ANGLE = 0.0055  # radians: 3 pixels of a structured-light sensor, about the width of its correlation window
MIN_CELL_COUNT = 2500  # a dense scan of a small solid angle gets smaller cells
MIN_POINTS_PER_CELL = 2.6  # with fewer, the pixel grid would leave cells empty
MAX_STEP = 3.5  # cell widths of range between the points of one cell, and between linked cells
MAX_GRAZING_STEP = 15.0  # likewise, between cells that continue a straight line
OFFSETS = np.array([(0, 1), (1, 0), (1, 1), (1, -1), (0, -1), (-1, 0), (-1, -1), (-1, 1)])  # slot k + 4 is opposite k


@kernel
def _assign_cells(coordinates: Array, bounds: Array, side: float, cells: Array) -> tuple[Array, int]:
    """Fills each point's flat index in a grid with an empty border. Returns the grid of counts, and those occupied."""
    counts = np.zeros((int((bounds[3] - bounds[2]) / side) + 4, int((bounds[1] - bounds[0]) / side) + 4), np.int32)
    flat, columns, us, vs = counts.reshape(-1), int32(counts.shape[1]), coordinates[0], coordinates[1]
    left, top, scale = float32(bounds[0]), float32(bounds[2]), float32(1 / side)
    for i in range(len(cells)):
        cells[i] = (int32((vs[i] - top) * scale) + 1) * columns + int32((us[i] - left) * scale) + 1
    for cell in cells:
        flat[cell] += 1
    occupied = 0
    for count in flat:
        occupied += 1 if count else 0
    return counts, occupied


def bin_points(projection: Projection) -> tuple[Array, Array, Array, float]:
    """Returns each point's cell and range, the grid of point counts, and the angular width of a cell."""
    _, projected, bounds = projection
    cells = np.empty(projected.shape[1], np.uint32)
    left, right, top, bottom = bounds.tolist()
    side, min_side = MIN_CELL_ANGLE / RADIANS_PER_UNIT, max(right - left, bottom - top, 1e-6) / 1500
    counts, occupied = _assign_cells(projected, bounds, side, cells)
    if occupied < MIN_CELL_COUNT:
        side = max(side * math.sqrt(occupied / MIN_CELL_COUNT), min_side)
        counts, occupied = _assign_cells(projected, bounds, side, cells)
    while MIN_POINTS_PER_CELL * occupied > len(cells) and occupied > 1:
        side *= 1.05 * math.sqrt(MIN_POINTS_PER_CELL * occupied / len(cells))
        counts, occupied = _assign_cells(projected, bounds, side, cells)
    return cells, projected[2], counts, side * RADIANS_PER_UNIT


@kernel
def average_cells(points: Array, cells: Array, ranges: Array, counts: Array, angle: float) -> tuple[Array, ...]:
    """Averages the majority depth layer of each cell, so that an outline does not mix near and far.

    Returns the grid of surfel indices, each point's surfel (both -1 for none), and the surfels' positions and ranges.
    """
    flat = counts.reshape(-1)
    grid, count = np.full(len(flat), -1, np.int32), 0
    for cell in range(len(flat)):
        if flat[cell]:
            grid[cell], count = count, count + 1
    owners, means = np.empty(len(points), np.int32), np.zeros(count, np.float32)
    for i in range(len(points)):
        owners[i] = grid[cells[i]]
        means[np.uint32(owners[i])] += ranges[i]
    for cell in range(len(flat)):
        if flat[cell]:
            means[grid[cell]] /= flat[cell]
    layers = np.full(count, np.float32(1e30))
    for i in range(len(points)):
        own = np.uint32(owners[i])
        layers[own] = ranges[i] if abs(ranges[i] - means[own]) < abs(layers[own] - means[own]) else layers[own]
    sums = np.zeros((count, 5))
    for i in range(len(points)):
        own = np.uint32(owners[i])
        if abs(ranges[i] - layers[own]) <= MAX_STEP * angle * layers[own]:
            for axis in range(3):
                sums[own, axis] += points[i, axis]
            sums[own, 3] += ranges[i]
            sums[own, 4] += 1
        else:
            owners[i] = -1
    positions, mean_ranges = np.empty((count, 3)), np.empty(count)
    for i in range(count):
        for axis in range(3):
            positions[i, axis] = sums[i, axis] / sums[i, 4]
        mean_ranges[i] = sums[i, 3] / sums[i, 4]
    return grid.reshape(counts.shape), owners, positions, mean_ranges


@kernel
def link_cells(grid: Array, points: Array, ranges: Array, angle: float) -> Array:
    """Returns (N, 8): each surfel's neighbour at each of OFFSETS, or itself across a depth discontinuity."""
    neighbours = np.empty((len(points), len(OFFSETS)), np.uint32)
    for row in range(1, grid.shape[0] - 1):
        for column in range(1, grid.shape[1] - 1):
            i = grid[row, column]
            for slot in range(len(OFFSETS) if i >= 0 else 0):
                j = grid[row + OFFSETS[slot, 0], column + OFFSETS[slot, 1]]
                j = i if j < 0 else j
                step, width = abs(ranges[j] - ranges[i]), angle * ranges[i]
                if step > MAX_STEP * width * (1.0 if slot % 4 < 2 else 1.3):
                    k = grid[row - OFFSETS[slot, 0], column - OFFSETS[slot, 1]]
                    bend = abs(ranges[j] + ranges[k] - 2 * ranges[i])
                    j = j if k >= 0 and bend < 0.6 * step and step < MAX_GRAZING_STEP * width else i
                neighbours[i, slot] = j
    return neighbours


@kernel
def estimate_normals(origin: Array, points: Array, neighbours: Array) -> Array:
    """Returns unit normals that face `origin`, from central differences; zero for a surfel with too few links."""
    normals = np.zeros(points.shape)
    for i in range(len(points)):
        x = y = z = 0.0
        for slot in (0, 2):
            a = subtract_rows(points, neighbours[i, slot], neighbours[i, slot + 4])
            b = subtract_rows(points, neighbours[i, slot + 1], neighbours[i, slot + 5])
            x, y, z = x + a[1] * b[2] - a[2] * b[1], y + a[2] * b[0] - a[0] * b[2], z + a[0] * b[1] - a[1] * b[0]
        facing = x * (origin[0] - points[i, 0]) + y * (origin[1] - points[i, 1]) + z * (origin[2] - points[i, 2])
        scale = math.copysign(1 / math.sqrt(x * x + y * y + z * z + 1e-300), facing)
        normals[i, 0], normals[i, 1], normals[i, 2] = x * scale, y * scale, z * scale
    return normals


@kernel
def smooth_normals(normals: Array, neighbours: Array) -> Array:
    """One pass of a bilateral filter: a neighbour's weight falls to zero at 45 degrees, which preserves creases."""
    smoothed = np.empty(normals.shape)
    for i in range(len(normals)):
        own = x, y, z = normals[i, 0], normals[i, 1], normals[i, 2]
        for slot in range(neighbours.shape[1]):
            j = neighbours[i, slot]
            weight = max(dot_row(normals, j, own) - 0.7, 0.0) * (1 / 0.3)
            weight *= weight
            x, y, z = x + weight * normals[j, 0], y + weight * normals[j, 1], z + weight * normals[j, 2]
        scale = 1 / math.sqrt(x * x + y * y + z * z + 1e-300)
        smoothed[i, 0], smoothed[i, 1], smoothed[i, 2] = x * scale, y * scale, z * scale
    return smoothed
