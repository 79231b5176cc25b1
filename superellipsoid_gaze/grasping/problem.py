"""What the kernels need to know to grasp one object."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.grasping.samples import SampleBlocks
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.shapes.vectors import compute_norms

MEDIAN_DENSITY = 500.0  # kg/m^3 of household objects, over the volume of their models
WALL_THICKNESS = 0.008  # metres at that density: the wall of a vessel is thinner, but denser
GRAVITY = 9.81


class GraspProblem(NamedTuple):
    """Positions are relative to the origin of the samples."""

    values: Array  # the blocks within the gripper's reach, as in `SampleBlocks`; the target's come first
    bounds: Array
    target_blocks: int
    boxes: Array  # `Gripper.compute_boxes`, swept along the approach
    finger_length: float
    friction: float
    position_sigma: float
    planes: Array  # (S, 6) of the supports: normal, offset, sigma, and the end of its rows in `edges`
    edges: Array  # (E, 4) as in `Support`; a plane with none bounds a half space
    up: Array  # zero if there is no support
    centre_of_mass: Array
    load: float  # the object's median weight, over the friction force of both fingers


def build_problem(scene: Scene, samples: SampleBlocks, index: int, gripper: Gripper) -> GraspProblem:
    """Returns the problem of `scene.objects[index]`."""
    is_target, boxes = samples.owners == index, gripper.compute_boxes(sweep=gripper.approach)
    volume, centre = _estimate_mass_properties(scene.objects[index])
    distances = compute_norms(samples.bounds[:3].T - (centre - samples.origin))
    radius = (distances + samples.bounds[3]).max(where=is_target, initial=0) + compute_norms(abs(boxes).sum(1)).max()
    is_near = ~is_target & (distances - samples.bounds[3] - 3 * samples.bounds[4] < radius)
    near = samples.select_blocks(np.concatenate([np.flatnonzero(is_target), np.flatnonzero(is_near)]))

    # The support beneath the object may continue out of view, so it has no edges.
    beneath, planes, edges = scene.find_support(centre), np.empty((len(scene.supports), 6)), np.empty((0, 4))
    for row, support in zip(planes, scene.supports, strict=True):
        edges = edges if support is beneath else np.vstack([edges, support.edges])
        row[:] = *support.normal, support.offset, support.sigma, len(edges)
    for rows in (planes, edges):
        rows[:, 3] -= rows[:, :3] @ samples.origin

    return GraspProblem(
        near.values,
        near.bounds,
        int(is_target.sum()),
        boxes,
        float(gripper.finger_length),
        float(gripper.friction),
        float(gripper.position_sigma),
        planes,
        edges,
        np.zeros(3) if scene.support is None else scene.support.normal,
        centre - samples.origin,
        float(MEDIAN_DENSITY * volume * GRAVITY / (2 * gripper.friction * gripper.force)),
    )


def _estimate_mass_properties(body: Body) -> tuple[float, Array]:
    """Returns the volume and its centroid. The overlap of parts is counted twice."""
    volumes, centres = [], []
    for part in body.parts:
        if part.cavity is None:
            volumes.append(part.volume)
            centres.append(part.centre)
        else:
            points, _, areas = part.outer.surface(200)
            areas = areas * (part.cavity.gauge(points) >= 1) + 1e-12
            volumes.append(WALL_THICKNESS * areas.sum())
            centres.append(areas @ points / areas.sum())
    return sum(volumes), np.array(volumes) @ np.array(centres) / sum(volumes)
