"""Closed meshes of objects and supports, optionally inflated by their shells."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.model import Model, compute_confidence_radius
from superellipsoid_gaze.shapes.support import Support, compute_plane_axes
from superellipsoid_gaze.shapes.vectors import compute_norms, dot_rows

DIVISIONS = 12
PIECE_CELLS = 3  # a convex piece of a vessel's wall spans this many cells of its mesh, each way
MIN_WALL = 0.001  # metres
MAX_CAVITY_FILL = 0.9  # of the distance from the wall to the middle of the opening
SLAB_THICKNESS = 0.02  # metres, of a support
UNBOUNDED_MARGIN = 0.5  # metres by which a support with no outline extends past the objects


class Mesh(NamedTuple):
    vertices: Array
    faces: Array  # wound outwards


class Solid(NamedTuple):
    """An object or a support. Vertices are in the scene's frame."""

    name: str  # object_<id> or support_<index>
    meshes: list[Mesh]  # one watertight mesh for each part; they may overlap
    pieces: list[Array]  # sets of vertices whose convex hulls fill the solid, and leave its cavities open

    @property
    def centre(self) -> Array:
        """The centre of its bounding box."""
        vertices = np.vstack([mesh.vertices for mesh in self.meshes])
        return np.asarray((vertices.min(axis=0) + vertices.max(axis=0)) / 2)


def build_object_solids(scene: Scene, confidence: float | None = None, divisions: int = DIVISIONS) -> list[Solid]:
    """With `confidence`, the surfaces are the outer sides of the shells. `divisions` is a multiple of 6."""
    sigmas = 0.0 if confidence is None else compute_confidence_radius(confidence, 1)
    return [_build_object(body, scene, sigmas, divisions) for body in scene.objects]


def build_support_solids(scene: Scene, confidence: float | None = None) -> list[Solid]:
    """Returns a slab behind each support."""
    sigmas, solids = 0.0 if confidence is None else compute_confidence_radius(confidence, 1), []
    for index, support in enumerate(scene.supports):
        outline = support.outline if len(support.outline) else _bound_plane(support, scene)
        if len(outline) >= 3:
            rings = outline + np.array([-SLAB_THICKNESS, sigmas * support.sigma])[:, None, None] * support.normal
            mesh = _stitch_rings(rings[0].mean(axis=0), rings, rings[1].mean(axis=0))
            solids.append(Solid(f"support_{index}", [mesh], [mesh.vertices]))
    return solids


def _bound_plane(support: Support, scene: Scene) -> Array:
    """Returns a rectangle under the objects."""
    axes = compute_plane_axes(support.normal)
    centres = np.array([part.centre for part in scene.parts] or [np.zeros(3)]) @ axes.T
    margin = UNBOUNDED_MARGIN + max((part.radius for part in scene.parts), default=0.0)
    (left, bottom), (right, top) = centres.min(axis=0) - margin, centres.max(axis=0) + margin
    corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])
    return np.asarray(corners @ axes + support.offset * support.normal)


def _build_object(body: Body, scene: Scene, sigmas: float, divisions: int) -> Solid:
    meshes, pieces = [], []
    for part in body.parts:
        support = scene.find_support(part.centre)
        if isinstance(part, HollowModel):
            outer, inner = _build_walls(part, support, sigmas, divisions)
            meshes.append(_stitch_rings(outer[0, 0], np.concatenate([outer[1:], inner[:0:-1]]), inner[0, 0]))
            pieces += _split_wall(np.stack([outer, inner]))
        else:
            vertices, faces = part.mesh(divisions)
            meshes.append(Mesh(_inflate_surface(part, vertices, support, sigmas), faces))
            pieces.append(meshes[-1].vertices)
    return Solid(f"object_{body.id}", meshes, pieces)


def _inflate_surface(part: Model, points: Array, support: Support | None, sigmas: float) -> Array:
    """Moves `points` of the outer surface outwards, then those beneath `support` along their radii onto it."""
    points = points + part.outer.normals(points) * sigmas * part.uncertainty(points)[:, None]
    if support is None:
        return np.asarray(points)
    height = max(float(support.compute_heights(part.centre)), MIN_WALL)
    scales = height / np.maximum((part.centre - points) @ support.normal, height)
    return np.asarray(part.centre + (points - part.centre) * scales[:, None])


def _build_walls(part: HollowModel, support: Support | None, sigmas: float, divisions: int) -> tuple[Array, Array]:
    """Returns the outer and the inner wall as (rings, meridians, 3), from the base to the rim.

    Corresponding vertices lie on one ray from the middle of the opening, so the walls cannot cross.
    """
    rings = part.mesh(divisions)[0].reshape(2, divisions + 1, -1, 3)[0]
    points, hub = rings.reshape(-1, 3), part.to_world(np.array([0, 0, part.rim_height]))
    outer = _inflate_surface(part, points, support, sigmas)
    lengths = compute_norms(outer - hub)
    rays, near, far = (outer - hub) / lengths[:, None], np.zeros(len(outer)), lengths
    for _ in range(20):  # bisection for where each ray leaves the cavity
        middle = (near + far) / 2
        is_inside = part.inner.gauge(hub + rays * middle[:, None]) < 1
        near, far = np.where(is_inside, middle, near), np.where(is_inside, far, middle)
    inner = hub + rays * far[:, None]
    shells = sigmas * part.uncertainty(inner)
    depths = far - shells / dot_rows(rays, part.inner.normals(inner)).clip(0.3)
    depths = np.maximum(np.minimum(depths, lengths - MIN_WALL), (1 - MAX_CAVITY_FILL) * far)
    walls = np.stack([outer, hub + rays * depths[:, None]]).reshape(2, *rings.shape)
    walls[:, -1] += shells.reshape(rings.shape[:2])[-1, :, None] * part.rotation[:, 2]
    return walls[0], walls[1]


def _split_wall(walls: Array) -> list[Array]:
    """Returns the vertices of each patch of (2, rings, meridians, 3) `walls`."""
    walls, span = np.concatenate([walls, walls[:, :, :1]], axis=2), PIECE_CELLS + 1
    return [
        np.unique(walls[:, ring : ring + span, meridian : meridian + span].reshape(-1, 3), axis=0)
        for ring in range(0, walls.shape[1] - 1, PIECE_CELLS)
        for meridian in range(0, walls.shape[2] - 1, PIECE_CELLS)
    ]


def _stitch_rings(first: Array, rings: Array, last: Array) -> Mesh:
    """Joins (R, M, 3) `rings`, anticlockwise about the direction from `first` to the next, and closes both ends."""
    count = rings.shape[0] * rings.shape[1]
    grid = np.pad(np.arange(count).reshape(rings.shape[:2]), ((1, 1), (0, 0)), constant_values=(count, count + 1))
    ahead = np.roll(grid, -1, axis=1)
    lower = np.stack([grid[1:-1], ahead[1:-1], ahead[2:]], axis=-1)
    upper = np.stack([grid[:-2], ahead[1:-1], grid[1:-1]], axis=-1)
    return Mesh(np.vstack([rings.reshape(-1, 3), first, last]), np.concatenate([lower, upper]).reshape(-1, 3))
