"""Online learning on the simulator: a map grown from one view, then half the room redecorated."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import COLOUR_CAMERA, HEAD_POSITION
from active_gaze.simulator.world import World
from gaze_common.arrays import Array
from gaze_common.formats.images import convert_to_grey
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix, wrap_angle
from pan_tilt_pose import Tracker, train
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.learning.learner import Learner
from pan_tilt_pose.learning.retrain import with_new_network
from pan_tilt_pose.maps.pose_map import PoseMap

RANGE = np.radians([150, 25])  # either way
RATE = 15  # frames a second
SPEED = math.radians(25)


@dataclass(frozen=True)
class RolledHead:
    world: World
    roll: float
    pixel_noise = PixelNoise()

    def capture_frame(self, angles: Array) -> Array:
        pose = make_pose_matrix(compute_head_rotation(*angles, self.roll) @ OPTICAL_TO_BODY, HEAD_POSITION)
        return self.pixel_noise.add_noise(convert_to_grey(self.world.colour(COLOUR_CAMERA, pose)))


def build_sweep() -> Array:
    """From the centre, back and forth along five rows of the whole range, and back."""
    corners = [(0, 0), (1, 0), (1, 0.5), (-1, 0.5), (-1, 1), (1, 1), (1, 0), (-1, 0), (-1, -0.5), (1, -0.5), (1, -1)]
    corners = RANGE * np.array([*corners, (-1, -1), (0, 0)])
    times = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))] / SPEED
    stamps = np.arange(0, times[-1], 1 / RATE)
    return np.column_stack([np.interp(stamps, times, axis) for axis in corners.T])


def run_sweep(learner: Learner, head: RolledHead, rng: np.random.Generator) -> None:
    """One sweep, with dead reckoning that is 2% off in scale and drifts."""
    truth, tracker = build_sweep(), Tracker(learner.pose_map)
    reckoned = 1.02 * truth + np.cumsum(rng.normal(2e-5, 2e-4, truth.shape), axis=0)
    for frame, angles in enumerate(truth):
        image, tracker.pose_map = head.capture_frame(angles), learner.pose_map
        fused = tracker.update(image, reckoned[frame], frame / RATE)
        learner.learn(learner.pose_map.extract(image).reduced, fused, frame / RATE)
    learner.refresh()


def print_score(label: str, pose_map: PoseMap, head: RolledHead, rng: np.random.Generator) -> None:
    """Single frames from anywhere in the range, with no prior."""
    errors = []
    for angles in rng.uniform(-RANGE, RANGE, (200, 2)):
        if (estimate := pose_map.locate(head.capture_frame(angles))).accepted:
            errors.append(math.degrees(np.linalg.norm(wrap_angle(np.array([estimate.pan, estimate.tilt]) - angles))))
    print(f"{label:<46}{len(errors) / 200:>9.1%}{np.median(errors):>9.3f}{max(errors):>9.3f}", flush=True)


def main() -> None:
    rng, room = np.random.default_rng(0), generate_room(0, table=False)
    other = generate_room(1, table=False)
    changed = [new if _is_left(old.frame) else old for old, new in zip(room, other, strict=True)]
    for index in (0, 1, 4, 5):  # the surfaces that cross the middle: repaint their left halves
        picture, axis = room[index].picture.copy(), 1 if index < 2 else 0
        half = (slice(None),) * axis + (slice(picture.shape[axis] // 2, None),)
        picture[half] = other[index].picture[half]
        changed[index] = replace(room[index], picture=picture)
    print(f"{len(build_sweep()) / RATE:.0f} s a sweep; errors in degrees")
    print(f"{'':<46}{'accepted':>9}{'median':>9}{'worst':>9}")
    for roll_deg in (0.0, 1.5):
        head, start = RolledHead(World(room), math.radians(roll_deg)), time.process_time()
        first = [head.capture_frame(np.zeros(2))]
        learner = Learner(train(Dataset(("first",), np.zeros((1, 2)), first.__iter__, COLOUR_CAMERA)))
        print(f"a camera rolled {roll_deg:g} degrees on its mount")
        for sweep_number in (1, 2) if roll_deg else (1,):
            run_sweep(learner, head, rng)
            print_score(f"  from one view, after sweep {sweep_number}", learner.pose_map, head, rng)
    head = RolledHead(World(changed), head.roll)
    print_score("  the left half of the room changed", learner.pose_map, head, rng)
    run_sweep(learner, head, rng)
    print_score("  after one more sweep", learner.pose_map, head, rng)
    print_score("  with the network trained again", with_new_network(learner.pose_map), head, rng)
    print(f"{len(learner.keyframe_map.keyframes)} keyframes; {time.process_time() - start:.0f} s of CPU for this head")


def _is_left(frame: Array) -> bool:
    return bool(frame[0, 1] + (frame[1, 1] + frame[2, 1]) / 2 > 0)


if __name__ == "__main__":
    main()
