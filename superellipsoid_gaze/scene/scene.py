"""The scene model: objects made of parts, their supports, and the points that are neither."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.scene.clearance import limit_by_parts, limit_by_supports, tabulate_uncertainty
from superellipsoid_gaze.sensing.point_tree import PointTree
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.model import Model, compute_confidence_radius
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.support import Support, find_support_beneath
from superellipsoid_gaze.shapes.vectors import as_points

if TYPE_CHECKING:
    from superellipsoid_gaze.scene.scene_fit import FitCache


@dataclass(frozen=True, eq=False)
class Body:
    """One object. Ids are unique in their scene, and persist through `fit_scene(scans, previous)`."""

    id: int
    parts: tuple[Model, ...]
    part_ids: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Scene:
    """Every measured point is in an object's shell, on a support, or in `unmodelled_points`."""

    objects: tuple[Body, ...] = ()
    support: Plane | None = None  # the main one, which is also the first of `supports`
    scans: tuple[Scan, ...] = ()  # whole, oldest first
    next_id: int = 0  # above every id given so far, so that none is used twice
    supports: tuple[Support, ...] = ()  # by default, `support` with no bounds
    unmodelled_points: Array = field(default_factory=lambda: np.empty((0, 3)))
    frame: str = ""  # the name of the coordinate frame, if it is known
    stamp: float | None = None  # seconds: the time of the last scan, if it is known
    cache: "FitCache | None" = field(default=None, repr=False)  # what the next `fit_scene` need not compute again

    def __post_init__(self) -> None:
        if self.supports:
            object.__setattr__(self, "support", self.supports[0])
        elif isinstance(self.support, Support):
            object.__setattr__(self, "supports", (self.support,))
        elif self.support is not None:
            object.__setattr__(self, "supports", (Support(self.support.normal, self.support.offset, np.empty((0, 3))),))

    @property
    def parts(self) -> tuple[Model, ...]:
        """The parts of all objects, in order."""
        return tuple(part for body in self.objects for part in body.parts)

    def find_support(self, point: Array) -> Support | None:
        """Returns the nearest support that is parallel to the main one and has `point` over it."""
        return find_support_beneath(as_points(point), self.supports, 0.0)

    def compute_clearance(self, points: Array, confidence: float = 0.95) -> Array:
        """Returns (N,) distances to the nearest shell, support or unmodelled point; negative inside a shell.

        A distance may be slightly too small, and is infinite in an empty scene. Unobserved space counts as clear.
        """
        points, sigmas = as_points(points), compute_confidence_radius(confidence, 1)
        if not np.isfinite(points).all():
            raise GazeError("compute_clearance needs finite points, but some coordinates are NaN or infinite")
        clearance = np.full(len(points), np.inf)
        limit_by_supports(points, clearance, self.supports, sigmas)
        limit_by_parts(points, clearance, self.parts, sigmas * self._uncertainty_tables)
        self._point_tree.limit_clearance(points, clearance)
        return clearance

    @cached_property
    def _uncertainty_tables(self) -> Array:
        return tabulate_uncertainty(self.parts)

    @cached_property
    def _point_tree(self) -> PointTree:
        return PointTree(as_points(self.unmodelled_points))
