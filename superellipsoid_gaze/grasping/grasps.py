"""Plans the grasps of a whole scene."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import overload

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.grasping import margins
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.grasping.problem import build_problem
from superellipsoid_gaze.grasping.samples import SampleBlocks
from superellipsoid_gaze.grasping.search import search_grasps
from superellipsoid_gaze.scene.scene import Body, Scene

MAX_GRASPS = 10  # for each object
MIN_PROBABILITY = 0.05
_FAILURES = {
    **dict.fromkeys((margins.FINGER, margins.OTHER_FINGER), "a finger would hit the object"),
    margins.PALM: "the palm would hit the object",
    margins.OBSTACLE: "the gripper would hit a neighbour or unmodelled points",
    margins.SUPPORT: "the gripper would hit a support",
    margins.OVERLAP: "the fingers would miss the object",
    margins.CONE: "the contacts would lie outside the friction cones",
    margins.ALIGNMENT: "the fingers would not lie flat on the object",
    margins.LOAD: "the object would be too heavy for the gripper's force",
    margins.FIT: "the model fits the points too poorly",
    margins.CENTRING: "a finger would push the object away",
}


@dataclass(frozen=True, eq=False)
class Grasp:
    pose: Array  # 4x4, the gripper's frame to the scene's
    width: float  # metres between the fingers when they hold the object
    probability: float  # that the approach is free of collisions and the grasp holds
    object_id: int


@dataclass(frozen=True, eq=False)
class GraspPlan(Sequence[Grasp]):
    """A sequence of grasps, best first."""

    grasps: tuple[Grasp, ...] = ()
    reasons: dict[int, str] = field(default_factory=dict)  # by object id: why that object has no grasp

    @overload
    def __getitem__(self, index: int) -> Grasp: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Grasp, ...]: ...
    def __getitem__(self, index: int | slice) -> Grasp | tuple[Grasp, ...]:
        return self.grasps[index]

    def __len__(self) -> int:
        return len(self.grasps)

    @property
    def best_by_object(self) -> dict[int, Grasp]:
        """The first grasp of each object that has one, by its id; best first."""
        best: dict[int, Grasp] = {}
        for grasp in self.grasps:
            best.setdefault(grasp.object_id, grasp)
        return best


def plan_grasps(scene: Scene, gripper: Gripper | None = None, *, min_probability: float = MIN_PROBABILITY) -> GraspPlan:
    """Returns up to MAX_GRASPS distinct grasps of each object. It is deterministic."""
    if not 0 <= min_probability <= 1:
        raise GazeError(f"min_probability must lie between 0 and 1, not {min_probability}")
    if not scene.objects:
        return GraspPlan()
    gripper, samples = gripper or Gripper(), SampleBlocks.from_scene(scene)
    grasps, reasons = [], {}
    for index, body in enumerate(scene.objects):
        problem = build_problem(scene, samples, index, gripper)
        frames = search_grasps(problem, samples.get_columns(index))[:MAX_GRASPS]
        probabilities, results = margins.rate_grasps(problem, frames)
        for frame, probability, result in zip(frames, probabilities.tolist(), results, strict=True):
            if probability >= min_probability:
                pose = make_pose_matrix(frame[:3].T, frame[3] + samples.origin)
                grasps.append(Grasp(pose, float(result[margins.WIDTH]), probability, body.id))
        if not (probabilities >= min_probability).any():
            reasons[body.id] = _explain_failure(body, gripper, probabilities, results)
    return GraspPlan(tuple(sorted(grasps, key=lambda grasp: -grasp.probability)), reasons)


def _explain_failure(body: Body, gripper: Gripper, probabilities: Array, results: Array) -> str:
    width = min(2 * part.size.min() for part in body.parts)
    if width > gripper.opening and all(part.cavity is None for part in body.parts):
        return f"it is at least {1e3 * width:.0f} mm wide, and the gripper opens {1e3 * gripper.opening:.0f} mm"
    if not len(results):
        return f"it has no opposite faces within the gripper's opening of {1e3 * gripper.opening:.0f} mm"
    best = probabilities.argmax()
    mode = int((margins.LOGIT_GAINS * results[best, : margins.MODE_COUNT]).argmin())
    return f"its best grasp has a probability of {probabilities[best]:.2f}: {_FAILURES[mode]}"
