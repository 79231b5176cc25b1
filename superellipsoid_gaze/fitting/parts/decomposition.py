"""Decomposes a surface into parts, each with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.fit import describe, fit
from superellipsoid_gaze.fitting.parts.assembly import PartSet, assign_points
from superellipsoid_gaze.fitting.parts.scoring import MAX_VIOLATION, PartScorer
from superellipsoid_gaze.fitting.parts.search import PartSearch
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane

MAX_RAYS = 320_000  # of all scans together, as evidence of free space
MIN_RAYS_PER_SCAN = 80_000  # however many scans there are
MODEL_POINTS = 512  # raw points from which the uncertainty of each part is estimated


@dataclass(frozen=True, eq=False)
class Decomposition:
    scorer: PartScorer
    models: list[Model]  # by decreasing observed area
    members: list[Array]  # the points of the surface that each explains
    previous_members: list[Array]  # and those that each previous part does


def decompose_surface(
    surface: VoxelSurface | None,
    support: Plane | None,
    previous: Sequence[Model],
    shell: str,
    free_space: FreeSpace | None = None,
) -> Decomposition | None:
    """Starts the search from the `previous` parts. Returns None if no part has enough points for a model."""
    if surface is None:
        return None
    scans = surface.point_set.scans
    if free_space is None:
        free_space = FreeSpace(scans, max(MAX_RAYS // len(scans), MIN_RAYS_PER_SCAN))
    scorer = PartScorer(surface, support, free_space)
    before = [scorer.evaluate_shape(model) for model in previous]
    part_set = PartSearch(scorer).optimise_parts(before)
    sorted_keys = sorted(part_set.members, key=lambda key: -len(part_set.members[key]))
    models, members = [], []
    if single := _fit_single_model(part_set, sorted_keys, shell):
        models, members = [single], [np.unique(np.concatenate(list(part_set.members.values())))]
    for key in () if single else sorted_keys:
        indices, shape = part_set.members[key], part_set.parts[key].shape
        point_set = surface.point_set[surface.find_raw_indices(indices)].subsample(MODEL_POINTS).drop_duplicates()
        if point_set.spans_solid:
            models.append(describe(shape, point_set, shell=shell, support=support, free_space=scorer.free_space))
            members.append(indices)
    return Decomposition(scorer, models, members, assign_points([part.losses for part in before])) if models else None


def _fit_single_model(part_set: PartSet, sorted_keys: Sequence[int], shell: str) -> Model | None:
    """Returns the full fit, which is more precise and has alternatives, if its cost is no worse than the parts'."""
    scorer, main = part_set.scorer, part_set.get_other_parts(sorted_keys[1:])
    is_single = main and all(part_set.is_surface_detail(key, main) for key in sorted_keys[1:])
    if not (is_single and scorer.surface.point_set.spans_solid):
        return None
    model = fit(scorer.surface.point_set, shell=shell, support=scorer.support, free_space=scorer.free_space)
    alternative = scorer.evaluate_shape(model)
    violation = max(MAX_VIOLATION, *(part.violation_fraction for part in part_set.parts.values()))
    is_competitive = scorer.compute_cost([alternative]) < part_set.cost + 0.5 * scorer.part_penalty
    return model if is_competitive and alternative.violation_fraction <= violation else None
