"""Serialises grasps: as the points of the `grasp_details` topic, as JSON, as a text table, and as lines to draw."""

from collections.abc import Buffer
from dataclasses import asdict
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import make_pose_matrix, quaternion_from_rotation, rotation_from_quaternion
from superellipsoid_gaze.grasping.grasps import Grasp, GraspPlan
from superellipsoid_gaze.grasping.gripper import Gripper

GRASP = np.dtype(
    [
        *((axis, "<f4") for axis in "xyz"),
        ("object_id", "<u4"),
        ("width", "<f4"),
        ("probability", "<f4"),
        ("orientation", "<f8", 4),  # quaternion x, y, z, w
    ]
)


def build_grasp_records(plan: GraspPlan) -> Array:
    rows = [
        (*g.pose[:3, 3], g.object_id, g.width, g.probability, quaternion_from_rotation(g.pose[:3, :3])) for g in plan
    ]
    return np.array(rows, GRASP)


def parse_grasp_records(data: Buffer) -> GraspPlan:
    """Reads the `data` of a `grasp_details` message."""
    grasps = []
    for x, y, z, object_id, width, probability, orientation in np.frombuffer(data, GRASP).tolist():
        pose = make_pose_matrix(rotation_from_quaternion(np.asarray(orientation)), np.array([x, y, z]))
        grasps.append(Grasp(pose, width, probability, object_id))
    return GraspPlan(tuple(grasps))


def describe_best_grasp(plan: GraspPlan) -> str:
    if not plan:
        return "none"
    grasp = plan[0]
    return (
        f"object {grasp.object_id} at {_format_vector(grasp.pose[:3, 3], 3)} m, {1e3 * grasp.width:.0f} mm wide, "
        f"with a probability of {grasp.probability:.2f}"
    )


def serialise_grasps(plan: GraspPlan) -> dict[str, Any]:
    grasps = [asdict(grasp) | {"pose": grasp.pose.tolist()} for grasp in plan]
    return {"grasps": grasps, "no_grasp": [{"object_id": key, "reason": text} for key, text in plan.reasons.items()]}


def build_grasp_table(plan: GraspPlan) -> list[list[str]]:
    """Returns a header row, then each object's best grasp or the reason that it has none."""
    rows = [["Object", "Probability", "Width (mm)", "Position (m)", "Approach", "Closing", "Why none"]]
    for grasp in plan.best_by_object.values():
        position, approach, closing = grasp.pose[:3, [3, 2, 1]].T
        row = [str(grasp.object_id), f"{grasp.probability:.2f}", f"{1e3 * grasp.width:.0f}"]
        rows.append([*row, _format_vector(position, 3), _format_vector(approach, 2), _format_vector(closing, 2), ""])
    return rows + [[str(key), *5 * [""], reason] for key, reason in plan.reasons.items()]


def _format_vector(vector: Array, decimals: int) -> str:
    return ", ".join(f"{value:z.{decimals}f}" for value in vector)


def compute_outline(grasp: Grasp, gripper: Gripper) -> Array:
    """Returns (4, 2, 3) line segments: the open fingers, the palm between them, and the wrist."""
    y, tip, palm = gripper.opening / 2, gripper.tip_offset, gripper.tip_offset - gripper.finger_length
    ends = [
        (y, tip),
        (y, palm),
        (-y, tip),
        (-y, palm),
        (y, palm),
        (-y, palm),
        (0, palm),
        (0, palm - gripper.palm_depth),
    ]
    return np.asarray(np.array(ends) @ grasp.pose[:3, 1:3].T + grasp.pose[:3, 3]).reshape(4, 2, 3)
