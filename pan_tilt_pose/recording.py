"""A bag as the pose pipeline sees it: frames, the head's joints, and perhaps odometry and the true angles."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.reader import Bag
from gaze_common.bags.topics import find_camera_topic, format_names, list_topics, select_topic
from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.messages.compressed import find_video_codec
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.grey import GreyDecoder, MissingKeyFrameError
from gaze_common.messages.joints import ZOOM_JOINT, JointMerger, Positions, find_constant_publisher, select_positions
from gaze_common.progress import show_progress
from gaze_common.timeseries import MAX_REORDERING, TimeSeries

RECKONED, TRUTH = "Dead reckoning", "Truth"  # the roles of joint states
JOINT_STATE = "sensor_msgs/msg/JointState"
OUTPUT_TOPICS = ("/corrected/joint_states", "/truth/joint_states")
NAME_SCAN_COUNT = 100  # messages of a topic, at least, read to learn its joints: several publishers may share it
AXIS_WORDS = (("pan", "tilt"), ("yaw", "pitch"))
REST_END_MARGIN = 0.1  # seconds before the head moves on; so late in a rest, even a late camera shows it
MAX_GAP = 0.5  # seconds between joint states to interpolate over, if the head moved
MAX_HOLD = 0.02  # seconds for which a joint state holds where there is nothing to interpolate
REST_TOLERANCE = math.radians(0.1)  # above one count of the usual encoders
MIN_REST_DURATION = 0.15  # seconds

type Interval = tuple[float, float]  # the start and the end, in seconds

logger = logging.getLogger(__name__)


class JointTrack(TimeSeries):
    """Recorded pan and tilt over time."""

    def __init__(self) -> None:
        super().__init__(2, angle_count=2, max_gap=MAX_GAP, max_hold=MAX_HOLD, tolerance=REST_TOLERANCE)
        self._last_stamp = -math.inf
        self._repeated_intervals: list[Interval] = []  # passed twice, because the clock was set back

    @classmethod
    def from_samples(cls, samples: list[tuple[float, Array]]) -> Self:
        """From stamps and angles, in order of arrival."""
        track = cls()
        for stamp, angles in samples:
            track.add_sample(stamp, angles)
        return track

    def add_sample(self, stamp: float, value: Array) -> None:
        if stamp < self._last_stamp - MAX_REORDERING:
            self._repeated_intervals.append((stamp - MAX_REORDERING, self._last_stamp + MAX_REORDERING))
        self._last_stamp = stamp
        super().add_sample(stamp, value)

    def get_value(self, stamp: float) -> Array | None:
        is_ambiguous = any(start <= stamp <= end for start, end in self._repeated_intervals)
        return None if is_ambiguous else super().get_value(stamp)

    def find_rests(self) -> Iterator[Interval]:
        """The start and the end of each interval in which the head was at rest."""
        angles, stamps, start = self.values.tolist(), self.stamps, 0
        poll_period = self._estimate_poll_period()  # a polled value is known to hold only until its last poll
        for index in range(1, len(angles) + 1):
            if index == len(angles) or math.dist(angles[index], angles[start]) > REST_TOLERANCE * math.sqrt(2):
                if (end := stamps[index - 1] - poll_period) - stamps[start] >= MIN_REST_DURATION:
                    yield stamps[start], end
                start = index

    def _estimate_poll_period(self) -> float:
        """Seconds between updates of values that are republished more often, or 0.

        Such values change only at multiples of the period: after one in motion, and after several at rest.
        """
        intervals = np.diff(self.stamps[1:][np.diff(self.values, axis=0).any(axis=1)])
        if len(intervals) < 4:
            return 0.0
        sample_period = np.median(np.diff(self.stamps))
        period = np.median(intervals[intervals < 1.5 * intervals.min()])
        multiples = np.round(intervals / period)
        is_regular = (np.abs(intervals / multiples - period) < 1.5 * sample_period / multiples + 0.01 * period).all()
        return float(period) if period > 4 * sample_period and is_regular and multiples.max() > 1 else 0.0


@dataclass(frozen=True)
class Sources:
    """Which of a bag's topics and joints to use. Those left out are found, except for the truth."""

    image_topic: str | None = None
    joint_topic: str | None = None
    pan_joint: str | None = None
    tilt_joint: str | None = None
    truth_topic: str | None = None
    odometry_topic: str | None = None


@dataclass(frozen=True)
class JointSource:
    topic: str
    names: tuple[str, str]  # pan, tilt
    ignored_positions: Positions | None = None  # those that a second publisher of the same joints repeats

    def select_positions(self, message: Any) -> Positions:
        """Returns the head's positions in a JointState; none if it is another publisher's."""
        positions = select_positions(message, self.names)
        return {} if positions == self.ignored_positions else positions

    def select_zoom(self, message: Any) -> float | None:
        zoom = select_positions(message, [ZOOM_JOINT]).get(ZOOM_JOINT)
        return None if zoom is None or select_positions(message, self.names) == self.ignored_positions else zoom


@dataclass(frozen=True)
class Recording:
    path: Path
    image_topic: str
    joints: JointSource | None  # dead reckoning
    truth: JointSource | None

    @classmethod
    def from_bag(cls, bag: Bag, sources: Sources, head_optional: bool = False) -> "Recording":
        """With `head_optional`, joint states that name no head are a mobile base's, and are passed over."""
        image_topic, topics = find_camera_topic(bag, sources.image_topic), list_topics(bag, [JOINT_STATE])
        truth = joints = None
        if sources.truth_topic:
            truth = find_joints(
                bag, [select_topic(bag, "JointState", "--truth-topic", topics, sources.truth_topic)], sources
            )
        others = [t for t in topics if not t.endswith(OUTPUT_TOPICS) and not (truth and t == truth.topic)]
        if sources.joint_topic:
            others = [select_topic(bag, "JointState", "--joint-topic", topics, sources.joint_topic)]
        elif head_optional and not (sources.pan_joint or sources.tilt_joint):
            others = [topic for topic in others if _find_joint_pairs(_read_joint_names(bag, topic, sources), sources)]
        if others:
            joints = _exclude_second_publisher(bag, find_joints(bag, others, sources))
        return cls(bag.path, image_topic, joints, truth)

    @property
    def roles(self) -> dict[str, JointSource]:
        return {role: joints for role, joints in ((RECKONED, self.joints), (TRUTH, self.truth)) if joints}

    def describe_sources(self) -> dict[str, str]:
        roles = {role: f"{joints.topic} ({', '.join(joints.names)})" for role, joints in self.roles.items()}
        return {"Images": self.image_topic, **roles}

    def decode_frames(self, bag: Bag, indices: Collection[int] | None = None) -> Iterator[tuple[int, Array]]:
        """Yields the index and the image of each frame, or of those at `indices`, unless it lacks its key frame."""
        decoder, is_video, is_empty = GreyDecoder(), self._is_video(bag), True
        for index, (topic, time_ns, data) in enumerate(bag.read_serialised([self.image_topic])):
            if (is_selected := indices is None or index in indices) or is_video:
                message = bag.deserialise_message(topic, data)
                with report_read_errors(f"{self.path}: {topic}", "image"), suppress(MissingKeyFrameError):
                    image, is_empty = decoder.decode_message(message, time_ns * 1e-9), is_empty and not is_selected
                    if is_selected:
                        yield index, image
        if is_empty:
            codec = find_video_codec(bag.read_first_message(self.image_topic))
            raise GazeError(f"{self.path}: {self.image_topic}: no {codec} view follows an intact key frame")

    def read_events(self, bag: Bag, *more_topics: str) -> Iterator[tuple[int, str, float, Any]]:
        """Run, topic, stamp and message, in order of recording. A new run starts when the stamps start again.

        In place of a JointState comes its pan and tilt, which may be NaN. Dead reckoning's zoom setting precedes
        them, with ZOOM_JOINT as its topic.
        """
        topics = {self.image_topic, *more_topics, *(joints.topic for joints in self.roles.values())}
        runs, latest = dict.fromkeys(topics, 0), dict.fromkeys(topics, -np.inf)
        total, start_ns = sum(bag.topics[topic].count for topic in topics), 0
        sources = {joints.topic: joints for joints in self.roles.values()}
        mergers = {topic: JointMerger(joints.names) for topic, joints in sources.items()}
        for topic, time_ns, message in show_progress(bag.read_messages(topics), "reading the bag", total):
            stamp = convert_stamp_to_seconds(message.header.stamp)
            if not stamp and len(topics) == 1:  # a driver that sets no stamps, and no other clock to agree with
                start_ns = start_ns or time_ns
                stamp = (time_ns - start_ns) * 1e-9
            if self.joints and topic == self.joints.topic and (zoom := self.joints.select_zoom(message)) is not None:
                yield runs[topic], ZOOM_JOINT, stamp, zoom
            if topic in sources:
                if not (sample := mergers[topic].merge_positions(stamp, sources[topic].select_positions(message))):
                    continue  # another publisher's joints, perhaps on another clock, or one joint of the two
                stamp, message = sample
            runs[topic] += stamp < latest[topic] - MAX_BACKWARD_TIME_STEP
            latest[topic] = stamp
            yield runs[topic], topic, stamp, message

    def find_still_views(self, bag: Bag) -> dict[int, Array]:
        """For each rest of the head, the index of one frame and its pan and tilt, and its zoom if that varies."""
        if self.joints is None:
            raise GazeError(f"{self.path}: training needs the head's JointState topic; name one with --joint-topic")
        frames, track, zooms = [], JointTrack(), JointTrack()
        for run, topic, stamp, message in self.read_events(bag):
            if run:
                raise GazeError(f"{self.path}: the stamps on {topic} jump back to {stamp:.3f} s; train on a single run")
            if topic == self.image_topic:
                frames.append(stamp)
            elif topic == ZOOM_JOINT and math.isfinite(message):
                zooms.add_sample(stamp, np.array([message, 0.0]))
            elif np.isfinite(message).all():
                track.add_sample(stamp, message)
        stamps = np.array(frames)
        check_clocks(self.path, frames, track, self.joints.topic)
        views, tracks, rests = {}, [track], list(track.find_rests())
        if zooms and np.ptp(zooms.values[:, 0]) > REST_TOLERANCE:
            tracks, rests = [track, zooms], _intersect_intervals(rests, list(zooms.find_rests()))
        for start, end in rests:
            index = int(np.abs(stamps - (end - min(REST_END_MARGIN, (end - start) / 4))).argmin())
            values = [value for each in tracks if (value := each.get_value(stamps[index])) is not None]
            if (start + end) / 2 <= stamps[index] <= end and len(values) == len(tracks):
                views[index] = np.concatenate(values)[:3]
        if not views:
            raise GazeError(f"{self.path}: every frame was taken in motion; stop the head for 0.5 s at each view")
        indices = (index for index, _ in self.decode_frames(bag, views)) if self._is_video(bag) else sorted(views)
        return {index: views[index] for index in indices}

    def _is_video(self, bag: Bag) -> bool:
        return find_video_codec(bag.read_first_message(self.image_topic)) is not None


def find_joints(bag: Bag, topics: list[str], sources: Sources) -> JointSource:
    """The one pair of pan and tilt joints on `topics`."""
    names = {topic: _read_joint_names(bag, topic, sources) for topic in topics}
    pairs = {topic: _find_joint_pairs(names[topic], sources) for topic in topics}
    if not any(pairs.values()):
        found = "; ".join(f"{topic} has {format_names(names[topic], 60)}" for topic in topics)
        raise GazeError(
            f"{bag.path}: found no pan and tilt joints; name them with --pan-joint and --tilt-joint: {found}"
        )
    topic = select_topic(bag, "head JointState", "--joint-topic", [topic for topic in topics if pairs[topic]])
    if len(pairs[topic]) > 1:
        found = format_names([" with ".join(pair) for pair in pairs[topic]])
        raise GazeError(f"{bag.path}: several heads on {topic}; choose with --pan-joint and --tilt-joint: {found}")
    return JointSource(topic, pairs[topic][0])


def check_clocks(path: Path, frames: list[float], track: JointTrack, topic: str) -> None:
    """Refuses joint states that say nothing of the frames' stamps."""
    if not len(track.stamps):
        raise GazeError(f"{path}: no message on {topic} holds a position for both the pan and the tilt joint")
    first, last = track.stamps[[0, -1]]
    if max(frames) < first or min(frames) > last or first == last == 0:
        raise GazeError(
            f"{path}: the images are stamped {min(frames):.1f} to {max(frames):.1f} s, but {topic} "
            f"{first:.1f} to {last:.1f} s; both must be stamped by one clock"
        )


def _intersect_intervals(first: list[Interval], second: list[Interval]) -> list[Interval]:
    overlaps = ((max(a[0], b[0]), min(a[1], b[1])) for a in first for b in second)
    return [(start, end) for start, end in overlaps if end - start >= MIN_REST_DURATION]


def _exclude_second_publisher(bag: Bag, joints: JointSource) -> JointSource:
    messages = bag.read_messages([joints.topic])
    with report_read_errors(f"{bag.path}: {joints.topic}", "JointState"):
        ignored = find_constant_publisher(
            (convert_stamp_to_seconds(message.header.stamp), joints.select_positions(message))
            for *_, message in messages
        )
    if ignored:
        values = " and ".join(f"{name} = {position:g}" for name, position in sorted(ignored.items()))
        logger.warning(
            "%s: a second publisher repeats %s on %s; those messages are ignored", bag.path, values, joints.topic
        )
    return replace(joints, ignored_positions=ignored)


def _read_joint_names(bag: Bag, topic: str, sources: Sources) -> list[str]:
    """Reads on until a head appears, since its driver may start late or publish slowly."""
    names = set[str]()
    for count, (*_, message) in enumerate(bag.read_messages([topic]), 1):
        names.update(message.name)
        if count % NAME_SCAN_COUNT == 0 and _find_joint_pairs(list(names), sources):
            break
    return sorted(names)


def _find_joint_pairs(names: list[str], sources: Sources) -> list[tuple[str, str]]:
    """The named pair, or those whose names differ as pan from tilt: so an arm's shoulder_pan_joint is no head."""
    if sources.pan_joint and sources.tilt_joint:
        return (
            [(sources.pan_joint, sources.tilt_joint)] if {sources.pan_joint, sources.tilt_joint} <= set(names) else []
        )
    by_lower = {name.lower(): name for name in names}
    for pan_word, tilt_word in AXIS_WORDS:
        candidates = ((pan, by_lower.get(pan.lower().replace(pan_word, tilt_word), pan)) for pan in names)
        pairs = [
            (p, t)
            for p, t in candidates
            if p != t and sources.pan_joint in (None, p) and sources.tilt_joint in (None, t)
        ]
        if pairs:
            return pairs
    return []
