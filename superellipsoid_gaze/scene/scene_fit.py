"""From scans to parts, and to whole scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.fit import fit
from superellipsoid_gaze.fitting.parts.decomposition import decompose_surface
from superellipsoid_gaze.scene.fusion import MAX_VIOLATION, Fusion, Track, find_contradicted_points
from superellipsoid_gaze.scene.identity import build_body, match_ids, match_in_place, match_moved
from superellipsoid_gaze.scene.objects import SEARCH_POINTS, SEARCH_VOXELS, fit_object
from superellipsoid_gaze.scene.observation import Observation
from superellipsoid_gaze.scene.options import DEPTH_BIAS, SceneOptions
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.scene.view import analyse_scan
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.point_set import PointSet
from superellipsoid_gaze.sensing.scan import Scan, select_valid_scans
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane

MAX_OBJECTS = 500  # the largest are modelled; the others stay unmodelled points


@dataclass(frozen=True, eq=False)
class FitCache:
    """The intermediate results of one `fit_scene`."""

    options: SceneOptions
    stored: Scene  # a scene without scans, as from `load_scene`, that the scans add to
    fusion: Fusion = field(default_factory=Fusion)
    bodies: dict[Track, Body] = field(default_factory=dict)


def fit_scene(
    scans: Sequence[Scan],
    previous: Scene | None = None,
    *,
    up: Array | None = None,
    workspace: Array | None = None,
    shell: str = "honest",
    depth_bias: float = DEPTH_BIAS,
) -> Scene:
    """Finds the supports, and describes each object by a few parts. `SceneOptions` explains the keywords.

    Give all scans so far, oldest first: a later one overrides an earlier. With `previous`, objects and parts keep
    their ids, and only those that a new scan touches are fitted again. What a `previous` scene from
    `load_scene` holds stays until a scan contradicts it.
    """
    options, previous = SceneOptions(up, workspace, shell, depth_bias), previous or Scene()
    cache = previous.cache or FitCache(options, Scene() if previous.scans else previous)
    if not cache.options.is_equal(options):
        cache = FitCache(options, cache.stored)

    # Segment each new scan, and fuse it with the earlier ones.
    fusion = _fuse_scans(select_valid_scans(scans), cache)
    supports = tuple(patch.support for patch in fusion.patches) or cache.stored.supports

    # Fit the objects that have changed. A stored object stays until a scan sees it, or sees through it.
    new_ids = count(previous.next_id)
    stored = [body for body in cache.stored.objects if body in previous.objects and not _is_contradicted(body, fusion)]
    bodies = _fit_bodies(fusion, previous, cache, stored, new_ids)
    objects = {body.id: body for body in (*stored, *bodies.values())}

    # Account for the remaining points.
    points = fusion.select_unmodelled_points([part for body in objects.values() for part in body.parts])
    remembered = cache.stored.unmodelled_points
    points = np.vstack([remembered[~find_contradicted_points(remembered, fusion.views)], points])
    ordered, cache = tuple(objects[key] for key in sorted(objects)), FitCache(options, cache.stored, fusion, bodies)
    return Scene(ordered, None, tuple(scans), next(new_ids), supports, points, previous.frame, cache=cache)


def _fuse_scans(scans: list[Scan], cache: FitCache) -> Fusion:
    """Analyses only the scans that are not in `cache`, and continues its fusion if they all come after those."""
    known, fusion = {view.scan: view for view in cache.fusion.views}, cache.fusion
    if not known or [view.scan for view in fusion.views] != scans[: len(fusion.views)]:
        fusion = Fusion.from_supports(cache.stored.supports)
    for scan in scans[len(fusion.views) :]:
        fusion = fusion.add_view(known.get(scan) or analyse_scan(scan, cache.options, fusion.patches))
    return fusion


def _is_contradicted(body: Body, fusion: Fusion) -> bool:
    probes = np.vstack([part.surface(64).points for part in body.parts])
    return bool(find_contradicted_points(probes, fusion.views).mean() > MAX_VIOLATION)


def _fit_bodies(
    fusion: Fusion, previous: Scene, cache: FitCache, stored: Sequence[Body], new_ids: Iterator[int]
) -> dict[Track, Body]:
    """Returns a body for each track that has one. Those of unchanged tracks come from `cache`."""
    tracks = sorted(fusion.tracks, key=lambda track: -sum(observation.area for observation in track))[:MAX_OBJECTS]
    bodies = {track: cache.bodies[track] for track in tracks if track in cache.bodies}
    changed, unchanged = [track for track in tracks if track not in bodies], set(bodies.values())
    observations = [Observation.from_pieces(t, FreeSpace.from_union([o.free_space for o in t])) for t in changed]

    unclaimed = [body for body in previous.objects if body not in unchanged]
    matches = match_in_place(observations, unclaimed)
    fitted = {}
    for index, observation in enumerate(observations):
        start = matches[index].parts if index in matches else ()
        if parts := fit_object(observation, start, cache.options, len(tracks)):
            fitted[index] = parts

    appeared = [index for index in fitted if index not in matches]
    missing = [body for body in unclaimed if body not in (*matches.values(), *stored)]
    moved = match_moved([fitted[index] for index in appeared], missing, previous.support)
    matches |= {appeared[row]: body for row, body in moved.items()}
    for index, parts in fitted.items():
        bodies[changed[index]] = build_body(parts, observations[index].points, matches.get(index), new_ids)
    return bodies


def fit_parts(
    scans: Sequence[Scan],
    support: Plane | None = None,
    previous: Sequence[Model] | None = None,
    *,
    shell: str = "honest",
) -> list[Model]:
    """Decomposes the one object in `scans` into a few parts, sorted by decreasing observed area.

    With `previous`, the search starts from those parts, and the ones that remain come first, in their old order.
    """
    surface = VoxelSurface.from_points(PointSet.from_scans(scans, SEARCH_POINTS), SEARCH_VOXELS)
    parts = decompose_surface(surface, support, previous or (), shell)
    if parts is None:
        return [fit(scans, support=support, shell=shell)]
    order = match_ids(dict(enumerate(parts.previous_members)), parts.members, count(len(parts.previous_members)))
    return [parts.models[index] for index in np.argsort(order)]
