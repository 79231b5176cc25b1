"""Learning from the frames that pass the gate, one at a time."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.atlas import open_map
from pan_tilt_pose.learning.keyframe_update import KeyframeCandidate, update_keyframes
from pan_tilt_pose.learning.levelling import level_map
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.method import AlignedMethod
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.pose import Fused

MIN_INTERVAL, MAX_INTERVAL = 0.15, 1.0  # seconds between two candidates; what moves between them is not learnt
# Lines of a map's stored findings.
GROWN_FINDING = "Grown from one view."
EXTENT_PREFIX = "After learning:"


class Learner:
    """`pose_map` is replaced, never mutated, so another thread may locate with it meanwhile."""

    def __init__(self, pose_map: PoseMap) -> None:
        if not isinstance(pose_map, PoseMap) or not isinstance(pose_map.estimator, AlignedMethod):
            raise GazeError("online learning needs one map of the aligned method, without positions")
        self.pose_map, self._method = pose_map, pose_map.estimator
        self.added_count = 0  # keyframes, since construction
        self._previous: tuple[float, KeyframeCandidate] | None = None
        if len(self.keyframe_map.keyframes) == 1:
            self._update_method(
                keyframe_map=level_map(self.keyframe_map), findings=(*self._method.findings, GROWN_FINDING)
            )

    @classmethod
    def resume(cls, original: Path) -> "Learner":
        """Continues from the map at `learned_path(original)` if it exists, and otherwise from the original."""
        learner, saved = cls(open_map(original)), learned_path(original)  # type: ignore[arg-type]
        origin = f"Learnt online from the map with checksum {hashlib.sha256(original.read_bytes()).hexdigest()[:12]}."
        if not saved.exists():
            learner._update_method(findings=(*learner._method.findings, origin))
        elif origin not in (learner := cls(PoseMap.load(saved)))._method.findings:
            raise GazeError(f"{saved} was not learnt from the current {original.name}; move it away to start again")
        return learner

    @property
    def keyframe_map(self) -> KeyframeMap:
        return self._method.keyframe_map

    def is_candidate(self, fused: Fused, stamp: float) -> bool:
        """Whether `learn` would consider this frame."""
        is_due = self._previous is None or abs(stamp - self._previous[0]) >= MIN_INTERVAL
        return fused.accepted and not fused.fault and is_due

    def learn(self, reduced: Array, fused: Fused, stamp: float) -> None:
        """Considers one frame: its `Observation.reduced`, the gate's result for it, and its stamp in seconds."""
        if not self.is_candidate(fused, stamp):
            return
        candidate = KeyframeCandidate(reduced, self.keyframe_map.rig.to_orientations(fused.pose.angles))
        previous, self._previous = self._previous, (stamp, candidate)
        if previous is None or abs(stamp - previous[0]) > MAX_INTERVAL:
            return
        if (keyframe_map := update_keyframes(self.keyframe_map, candidate, previous[1])) is None:
            return
        if GROWN_FINDING in self._method.findings:
            # Panoramas only propose seeds, so those from before the levelling serve until `refresh`.
            keyframe_map = level_map(keyframe_map).share_indices(keyframe_map, ["panoramas"])
        findings = (line for line in self._method.findings if not line.startswith(EXTENT_PREFIX))
        self._update_method(keyframe_map=keyframe_map, findings=(*findings, _describe_extent(keyframe_map)))
        self.added_count += 1

    def refresh(self, network: Network | None = None) -> None:
        """Adds the new keyframes to the exhaustive searches, and installs `network` if one was trained on them."""
        keyframe_map = KeyframeMap(self.keyframe_map.rig, self.keyframe_map.keyframes)
        replace(self._method, keyframe_map=keyframe_map).warm_up()
        self._update_method(keyframe_map=keyframe_map, network=network or self._method.network)

    def _update_method(self, **fields: object) -> None:
        self._method = replace(self._method, **fields)  # type: ignore[arg-type]
        self.pose_map = replace(self.pose_map, estimator=self._method)


def _describe_extent(keyframe_map: KeyframeMap) -> str:
    pans, tilts = np.rint(np.degrees(keyframe_map.rig.to_labels(keyframe_map.orientations))).astype(int).T
    ranges = f"pan {pans.min()} to {pans.max()} and tilt {tilts.min()} to {tilts.max()} degrees"
    return f"{EXTENT_PREFIX} {len(pans)} keyframes; {ranges}."


def learned_path(original: Path) -> Path:
    """Returns a path beside the original, which is never modified: room.map gives room.learned.map."""
    return original.with_suffix(f".learned{original.suffix}")
