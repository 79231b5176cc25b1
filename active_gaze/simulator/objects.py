"""Triangle meshes to look at. Metres; z up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import look_at, make_pose_matrix


@dataclass(frozen=True)
class Mesh:
    vertices: Array  # (V, 3)
    faces: Array  # (F, 3) indices, counter-clockwise from outside

    @property
    def bounds(self) -> Array:
        """(2, 3): the lowest and the highest corner."""
        return np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)])

    def apply_transform(self, pose: Array) -> "Mesh":
        return Mesh(self.vertices @ pose[:3, :3].T + pose[:3, 3], self.faces)

    def move_base_to(self, foot: Sequence[float] | Array) -> "Mesh":
        """Moved so that the middle of its bounding box's underside is at `foot`."""
        low, high = self.bounds
        return self.apply_transform(make_pose_matrix(np.eye(3), np.subtract(foot, [*(low + high)[:2] / 2, low[2]])))


def merge_meshes(meshes: Iterable[Mesh]) -> Mesh:
    vertices, faces = np.empty((0, 3)), np.empty((0, 3), np.int64)
    for mesh in meshes:
        faces, vertices = np.vstack([faces, mesh.faces + len(vertices)]), np.vstack([vertices, mesh.vertices])
    return Mesh(vertices, faces)


def revolve_profile(radii: Array, heights: Array, sides: int = 32) -> Mesh:
    """A profile, from bottom to top, revolved about z."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    rings = np.broadcast_arrays(np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles)), heights[:, None])
    indices = np.arange(len(radii) * sides).reshape(-1, sides)
    next_indices = np.roll(indices, -1, axis=1)
    lower = np.stack([indices[:-1], next_indices[:-1], next_indices[1:]], axis=-1)[radii[:-1] > 1e-12]
    upper = np.stack([indices[:-1], next_indices[1:], indices[1:]], axis=-1)[radii[1:] > 1e-12]
    return Mesh(np.stack(rings, axis=-1).reshape(-1, 3), np.vstack([lower, upper]).reshape(-1, 3))


def make_cylinder(radius: float, height: float, sides: int = 48) -> Mesh:
    """Centred on the origin, like `make_box` and `make_ellipsoid`."""
    return revolve_profile(radius * np.array([0, 1, 1, 0]), height / 2 * np.array([-1, -1, 1, 1]), sides)


def make_box(size: Sequence[float]) -> Mesh:
    """`size` is the three full side lengths."""
    cube = make_cylinder(0.5**0.5, 1.0, sides=4)
    return Mesh(cube.vertices * size, cube.faces)


def make_ellipsoid(radii: float | Sequence[float], squareness: float = 1.0) -> Mesh:
    """A sphere or an ellipsoid; `squareness` below 1 makes its ends blunter."""
    latitude = np.linspace(-np.pi / 2, np.pi / 2, 25)
    radius, height = np.cos(latitude).round(12), np.sin(latitude)
    unit = revolve_profile(radius**squareness, np.sign(height) * np.abs(height) ** squareness)
    return Mesh(unit.vertices * radii, unit.faces)


def make_mannequin() -> Mesh:
    """An artist's wooden figure of eleven parts, 44 cm tall, standing on z = 0 with one arm raised."""
    limbs = [  # from, to, and the two half widths
        ((0, 0, 0.365), (0, 0, 0.440), 0.026, 0.028),  # head
        ((0, 0, 0.255), (0, 0, 0.370), 0.030, 0.046),  # chest
        ((0, 0, 0.195), (0, 0, 0.262), 0.027, 0.040),  # pelvis
        ((0, 0.038, 0.350), (0, 0.135, 0.335), 0.016, 0.016),  # left arm
        ((0, 0.128, 0.328), (-0.02, 0.150, 0.430), 0.014, 0.014),
        ((0, -0.038, 0.355), (0, -0.115, 0.290), 0.016, 0.016),  # right arm
        ((0.005, -0.110, 0.297), (-0.085, -0.130, 0.255), 0.014, 0.014),
        ((0, 0.020, 0.212), (-0.035, 0.055, 0.100), 0.020, 0.020),  # left leg
        ((-0.035, 0.053, 0.110), (0, 0.065, -0.001), 0.017, 0.017),
        ((0, -0.020, 0.212), (0.005, -0.060, 0.100), 0.020, 0.020),  # right leg
        ((0.003, -0.057, 0.110), (0.050, -0.060, 0.002), 0.017, 0.017),
    ]
    parts = []
    for start, end, depth, breadth in limbs:
        middle, length = np.add(start, end) / 2, float(np.linalg.norm(np.subtract(end, start)))
        parts.append(
            make_ellipsoid((breadth, depth, length / 2), squareness=0.6).apply_transform(look_at(middle, np.array(end)))
        )
    return merge_meshes(parts).move_base_to((0, 0, 0))


def make_mug() -> Mesh:
    """8 cm wide and 9 cm tall, standing on z = 0, with its handle towards -y."""
    body = revolve_profile(np.array([0, 0.04, 0.04, 0.036, 0.036, 0]), np.array([0, 0, 0.09, 0.09, 0.006, 0.006]))
    grip = make_box((0.014, 0.009, 0.06)).move_base_to((0, -0.065, 0.017))
    arms = [make_box((0.014, 0.026, 0.009)).move_base_to((0, -0.051, height)) for height in (0.017, 0.068)]
    return merge_meshes([body, grip, *arms])


def make_table_objects() -> Mesh:
    """The mannequin among a mug, a carton and a can, standing on z = 0."""
    others = {
        (-0.14, -0.19): make_mug(),
        (0.16, 0.17): make_box((0.06, 0.1, 0.15)),
        (-0.15, 0.19): make_cylinder(0.035, 0.11),
    }
    return merge_meshes([make_mannequin(), *(mesh.move_base_to((*position, 0)) for position, mesh in others.items())])
