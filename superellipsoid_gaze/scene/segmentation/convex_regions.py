"""Splits the surfels that are on no support into regions, at depth discontinuities, steps and concave creases."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.segmentation.graph import (
    compute_concave_fraction,
    find_level_links,
    grow_regions,
    label_faces,
    list_borders,
)
from superellipsoid_gaze.sensing.neighbours import split_labels
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.surfels import Surfels

MAX_FACE_BENDING, MAX_FACE_CONCAVITY = 0.22, 0.11  # radians per surfel
MIN_INCIDENCE_COSINE = 0.17  # a surfel that is seen more obliquely consists of the mixed pixels of an outline
MIN_FACE_SURFELS = 6
NECK_RADIUS = 2  # links: two objects that are flush along a short stretch are smoothly connected there
MAX_STEP, MAX_GROWTH_COST, CONCAVE_HEIGHT = 0.35, 1.5, 0.45  # surfel widths
MAX_CONCAVE_BORDER = 0.45  # the fraction of the links between two faces of one region
MAX_CONCAVE_PAIRS = 0.12  # the fraction of the pairs of their surfels
FACE_SAMPLE_COUNT = 16


class Regions(NamedTuple):
    labels: Array  # (N,) each surfel's region, or -1
    contacts: dict[tuple[int, int], int]  # the number of links between two regions, the lower label first


def find_convex_regions(surfels: Surfels, free: Array, bending: Array, concavity: Array) -> Regions:
    """Finds the smooth faces among the `free` surfels (a mask), then merges those that bound one convex solid."""
    points, normals, neighbours, widths = surfels.points, surfels.normals, surfels.neighbours, surfels.widths
    free = free & (surfels.cosines > MIN_INCIDENCE_COSINE)
    level_links = find_level_links(points, normals, neighbours, MAX_STEP * widths, free)
    faces, seeds = np.full(len(surfels), -1), np.full(len(surfels), -1)
    is_smooth = (bending < MAX_FACE_BENDING) & (concavity < MAX_FACE_CONCAVITY)
    for is_seed in (is_smooth, concavity < 2 * MAX_FACE_CONCAVITY):  # thin objects have no smooth face
        labels = label_faces(neighbours, free & is_seed & (seeds < 0), MIN_FACE_SURFELS, level_links, NECK_RADIUS)
        found = np.flatnonzero(labels >= 0)
        faces[found], seeds[found] = labels[found] + faces.max() + 1, found
        grow_regions(points, normals, neighbours, MAX_GROWTH_COST * widths, free, seeds, 3)
    if faces.max() < 0:
        return Regions(faces, {})
    samples = [face[sample_indices(len(face), FACE_SAMPLE_COUNT)] for face in split_labels(faces)]
    faces = np.where(seeds < 0, -1, faces[seeds])
    pairs, is_concave = list_borders(points, normals, neighbours, faces, seeds, CONCAVE_HEIGHT * widths)
    keys, inverse = np.unique(np.sort(pairs, axis=1) @ np.array([len(samples), 1]), return_inverse=True)
    counts = np.column_stack([np.bincount(inverse), np.bincount(inverse, is_concave)])
    borders = {divmod(key, len(samples)): count for key, count in zip(keys.tolist(), counts, strict=True)}
    roots, borders = _merge_faces(surfels, samples, np.bincount(faces + 1)[1:].tolist(), borders)
    return Regions(np.append(roots, -1)[faces], {pair: int(count[0]) for pair, count in borders.items()})


def _merge_faces(
    surfels: Surfels, samples: list[Array], sizes: list[int], borders: dict[tuple[int, int], Array]
) -> tuple[Array, dict[tuple[int, int], Array]]:
    """Merges across the longest convex borders first. `borders` holds the counts of all links, and of concave ones.

    Returns each face's region, and the borders between the regions.
    """
    roots, weights = np.arange(len(samples)), [np.full(len(s), n / len(s)) for s, n in zip(samples, sizes, strict=True)]
    width = surfels.widths[[indices[0] for indices in samples]]
    samples = [
        np.column_stack([surfels.points[i], surfels.normals[i], w]) for i, w in zip(samples, weights, strict=True)
    ]
    adjacent: list[dict[int, Array]] = [{} for _ in samples]
    for (a, b), counts in borders.items():
        adjacent[a][b] = adjacent[b][a] = counts
    for pair in sorted(borders, key=lambda pair: 2 * borders[pair][1] - borders[pair][0]):
        a, b = sorted(roots[list(pair)].tolist())
        if a == b or adjacent[a][b][1] > MAX_CONCAVE_BORDER * adjacent[a][b][0]:
            continue
        if compute_concave_fraction(samples[a], samples[b], width[a], False) > MAX_CONCAVE_PAIRS:
            continue
        roots[roots == b] = a
        samples[a] = np.concatenate([samples[a], samples[b]])
        for other, counts in adjacent[b].items():
            del adjacent[other][b]
            if other != a:
                adjacent[a][other] = adjacent[other][a] = counts + adjacent[a].get(other, 0)
        adjacent[b] = {}
    return roots, {(a, b): counts for a, row in enumerate(adjacent) for b, counts in row.items() if a < b}
