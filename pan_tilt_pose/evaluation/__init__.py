"""Runs the pipeline of the live nodes over a directory, a video or a bag."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.reader import Bag
from gaze_common.bags.topics import list_topics, select_topic
from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.messages.fields import decode_planar_pose
from gaze_common.messages.grey import GreyDecoder, MissingKeyFrameError
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.progress import show_progress
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.dataset import Dataset, is_recording, load_dataset
from pan_tilt_pose.dataset.sequence import FrameSequence
from pan_tilt_pose.evaluation.thumbnails import RejectionThumbnails
from pan_tilt_pose.gate import Gate
from pan_tilt_pose.learning.learner import Learner
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.pose import Estimate, Fused, Rejection
from pan_tilt_pose.recording import RECKONED, TRUTH, JointTrack, Recording, Sources, check_clocks
from pan_tilt_pose.results import FrameResult, make_frame_result
from pan_tilt_pose.stream import StreamGate
from pan_tilt_pose.tracking import Locator

MAX_INITIAL_UNUSABLE_COUNT = 30  # frames; a bag that begins with so many unusable ones is refused without reading on
MIN_DELAY = 0.02  # seconds; a shorter camera delay cannot be told from backlash, and is not allowed for
LAST_FAULT_KEY = "Last fault of the gate"  # a key of `Evaluation.sources`

type FrameCallback = Callable[[float, Array, Estimate, Fused | None], None]  # takes the stamp and the reduced image


@dataclass
class Evaluation:
    against_truth: bool  # the reference is labels or a truth topic, not the head's own joint states
    sources: dict[str, str]  # what was read, and what was found on the way, in words
    frames: list[FrameResult] = field(default_factory=list)
    example: Array | None = None  # an image to show: the first accepted one, or else the first usable one
    example_index: int = 0
    thumbnails: RejectionThumbnails = field(default_factory=RejectionThumbnails)

    def add_frame(self, frame: FrameResult, image: Array) -> None:
        if self.example is None or (frame.accepted and not self.frames[self.example_index].accepted):
            self.example, self.example_index = image, len(self.frames)
        if frame.rejection:
            self.thumbnails.add_image(frame.rejection, len(self.frames), image)
        self.frames.append(frame)


def evaluate(
    pose_map: PoseMap | Atlas, path: str | Path, sources: Sources | None = None, on_frame: FrameCallback | None = None
) -> Evaluation:
    """`on_frame` gets each frame's results. An image of a directory has its index as its stamp."""
    if is_recording(Path(path)):
        with Bag(path) as bag:
            return evaluate_bag(pose_map, bag, sources or Sources(), on_frame=on_frame)
    dataset = load_dataset(path, sources)
    if isinstance(dataset, Dataset):
        return evaluate_views(pose_map, dataset, on_frame)
    return evaluate_sequence(pose_map, dataset, on_frame)


def evaluate_sequence(
    pose_map: PoseMap | Atlas, sequence: FrameSequence, on_frame: FrameCallback | None = None
) -> Evaluation:
    """Without labels there is no reference, and no dead reckoning for the gate."""
    evaluation, locator = Evaluation(against_truth=False, sources={}), Locator(pose_map)
    for name, image, stamp in sequence.read_frames("locating"):
        with report_read_errors(name, "image"):
            observation = pose_map.extract(image)
        estimate = locator.locate_observation(observation)
        if on_frame:
            on_frame(len(evaluation.frames) if stamp is None else stamp, observation.reduced, estimate, None)
        evaluation.add_frame(replace(make_frame_result(name, estimate), stamp=stamp), image)
    if sequence.skipped_names:
        evaluation.sources["Skipped images of another size"] = str(len(sequence.skipped_names))
    return evaluation


def evaluate_views(pose_map: PoseMap | Atlas, dataset: Dataset, on_frame: FrameCallback | None = None) -> Evaluation:
    """Locates each view on its own. As in the paper, the motion between labels is the gate's dead reckoning.

    That dead reckoning is perfect, so only the gate's choice of frames is kept, not its corrected angles.
    """
    evaluation, gate = Evaluation(against_truth=True, sources={}), Gate()
    for index, image in enumerate(show_progress(dataset.images(), "locating", len(dataset.names))):
        name, label = dataset.names[index], dataset.angles[index]
        with report_read_errors(name, "image"):
            observation = pose_map.extract(image)
        estimate = pose_map.locate_observation(observation)
        position = None if dataset.positions is None or estimate.position is None else dataset.positions[index]
        fused = gate.update(estimate, label if position is None else np.append(label, position), float(index))
        frame = replace(make_frame_result(name, estimate, fused), gated=None, gated_position=None)
        evaluation.add_frame(replace(frame, reference=label, reference_position=position), image)
        if on_frame:
            on_frame(index, observation.reduced, estimate, None)
    return evaluation


def evaluate_bag(
    pose_map: PoseMap | Atlas,
    bag: Bag,
    sources: Sources,
    learner: Learner | None = None,
    on_frame: FrameCallback | None = None,
) -> Evaluation:
    """Feeds the messages to the map, the gate and any learner in the order of recording, as the nodes got them."""
    has_positions = _has_positions(pose_map)
    recording, locator, gate = (
        Recording.from_bag(bag, sources, head_optional=has_positions),
        Locator(pose_map),
        StreamGate(),
    )
    odometry = _find_odometry_topics(bag, sources)
    evaluation = Evaluation(against_truth=recording.truth is not None, sources=recording.describe_sources())
    tracks: dict[tuple[str, int], JointTrack] = defaultdict(JointTrack)  # by role and run
    runs: list[int] = []  # of each frame
    decoder = GreyDecoder()
    for run, topic, stamp, message in recording.read_events(bag, *odometry):
        if topic == ZOOM_JOINT:
            gate.add_zoom_state(stamp, message)
        if topic in odometry:
            with report_read_errors(f"{bag.path}: {topic}", "odometry"):
                gate.add_odometry(stamp, *decode_planar_pose(message.pose.pose))
        for role, joints in recording.roles.items():
            if topic != joints.topic:
                continue
            if np.isfinite(message).all():
                tracks[role, run].add_sample(stamp, message)
            if role == RECKONED:
                gate.add_joint_state(stamp, message)  # the gate names NaN
        if topic != recording.image_topic:
            continue
        name = f"frame {len(runs)}"
        runs.append(run)
        try:
            image = decoder.decode_message(message, stamp)
            observation = pose_map.extract(image)
        except GazeError as error:  # the live nodes drop such a frame and carry on
            max_count = math.inf if isinstance(error, MissingKeyFrameError) else MAX_INITIAL_UNUSABLE_COUNT
            if evaluation.example is None and len(runs) >= min(max_count, bag.topics[topic].count):
                raise GazeError(f"{bag.path}: {topic}: {error}") from error
            rejection = Rejection.UNUSABLE_FRAME
            reason = rejection.format_reason(str(error))
            evaluation.frames.append(FrameResult(name, False, reason, None, stamp=stamp, rejection=rejection))
            continue
        estimate = locator.locate_observation(observation)
        fused = gate.update(estimate, stamp)
        locator.add_gate_result(fused)
        evaluation.add_frame(replace(make_frame_result(name, estimate, fused), stamp=stamp), image)
        if on_frame:
            on_frame(stamp, observation.reduced, estimate, fused)
        if learner:
            learner.learn(observation.reduced, fused, stamp)
            locator.pose_map = learner.pose_map
        if fused.fault:
            evaluation.sources[LAST_FAULT_KEY] = f"at {name}, {fused.fault}"
    if evaluation.example is None:
        raise GazeError(f"{bag.path}: {recording.image_topic} has no usable frame")

    delay = gate.delay if gate.delay >= MIN_DELAY else 0.0
    if delay:
        evaluation.sources["Camera delay, allowed for"] = f"{delay * 1000:.0f} ms"
    if has_positions:  # its estimates are headings, which the head's joint states do not give
        recording = replace(recording, joints=None)
    _add_references(evaluation, recording, runs, tracks, delay)
    return evaluation


def _has_positions(pose_map: PoseMap | Atlas) -> bool:
    maps = pose_map.maps.values() if isinstance(pose_map, Atlas) else [pose_map]
    return any(len(region.axes) > 2 for region in maps)


def _find_odometry_topics(bag: Bag, sources: Sources) -> list[str]:
    topics = list_topics(bag, ["nav_msgs/msg/Odometry"])
    name = sources.odometry_topic
    if not name:  # the gate node reads `odom`
        topics = [topic for topic in topics if topic.endswith("/odom")] or topics
    return [select_topic(bag, "Odometry", "--odometry-topic", topics, name)] if topics or name else []


def _add_references(
    evaluation: Evaluation,
    recording: Recording,
    runs: list[int],
    tracks: dict[tuple[str, int], JointTrack],
    delay: float,
) -> None:
    """Gives each frame the dead reckoning and the reference at its exposure, now that later joint states are known."""
    stamps = [frame.stamp or 0.0 for frame in evaluation.frames]
    for role, joints in recording.roles.items():
        check_clocks(recording.path, stamps, tracks[role, 0], joints.topic)
    for index, (run, stamp) in enumerate(zip(runs, stamps, strict=True)):
        reckoned, truth = (
            tracks[role, run].get_value(stamp - delay) if role in recording.roles else None
            for role in (RECKONED, TRUTH)
        )
        reference = truth if evaluation.against_truth else reckoned
        evaluation.frames[index] = replace(evaluation.frames[index], reckoned=reckoned, reference=reference)
