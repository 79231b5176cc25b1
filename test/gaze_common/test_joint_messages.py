import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bags import make_image, make_joint_state, write_bag

from gaze_common.bags.reader import Bag
from gaze_common.errors import GazeError
from gaze_common.messages.joints import ConflictDetector, JointMerger, find_constant_publisher
from pan_tilt_pose.heads.head import ReplyError
from pan_tilt_pose.heads.ros import RosHead
from pan_tilt_pose.recording import Recording, Sources

NAMES = ("head_pan_joint", "head_tilt_joint")
STOPS = np.array([(-0.5, 0.2), (0.0, 0.0), (0.4, 0.0), (0.7, -0.3)])


def sample_survey(stamp):
    """Rests of 1 s at STOPS, 0.5 s apart."""
    stamps = 100 + np.array([(1.5 * index, 1.5 * index + 1) for index in range(len(STOPS))]).ravel()
    return np.array([np.interp(stamp, stamps, axis) for axis in STOPS.repeat(2, axis=0).T])


def make_messages(sample_angles, rate, start=100.0, end=105.5):
    return [(t, dict(zip(NAMES, sample_angles(t), strict=True))) for t in np.arange(start, end, 1 / rate)]


def interleave_messages(*streams):
    return sorted((message for stream in streams for message in stream), key=lambda message: message[0])


@given(st.floats(5, 100), st.floats(5, 100), st.floats(0, 0.01))
def test_separate_joints_are_interpolated_to_one_stamp(pan_rate, tilt_rate, offset):
    pans = [(t, {NAMES[0]: 0.5 * t}) for t in np.arange(0, 2, 1 / pan_rate)]
    tilts = [(t, {NAMES[1]: -0.2 * t}) for t in np.arange(offset, 2, 1 / tilt_rate)]
    merger = JointMerger(NAMES)
    for _ in range(2):  # as a looping bag
        samples = [
            sample for message in interleave_messages(pans, tilts) if (sample := merger.merge_positions(*message))
        ]
        assert len(samples) >= min(len(pans), len(tilts)) - 2
        assert (np.diff([stamp for stamp, _ in samples]) > 0).all()
        assert all(np.allclose(angles, (0.5 * stamp, -0.2 * stamp)) for stamp, angles in samples)


@pytest.mark.parametrize("constant", [(0.0, 0.0), (0.0, 0.35)])
@pytest.mark.parametrize(("head_rate", "other_rate"), [(50, 10), (10, 10), (10, 50), (50, 2)])
def test_a_constant_publisher_is_identified(head_rate, other_rate, constant):
    other = make_messages(lambda _: constant, other_rate, start=100.007)
    messages = interleave_messages(make_messages(sample_survey, head_rate), other)
    assert find_constant_publisher(messages) == other[0][1]


def test_two_constant_publishers_are_refused_unless_one_sends_zeros():
    head = make_messages(lambda _: (0.5, 0.1), 50)
    zeros, other = (make_messages(lambda _, pan=pan: (pan, 0.0), 10, start=100.007) for pan in (0.0, 0.2))
    assert find_constant_publisher(interleave_messages(head, zeros)) == zeros[0][1]
    with pytest.raises(GazeError, match="two publishers alternate on head_pan_joint"):
        find_constant_publisher(interleave_messages(head, other))


@pytest.mark.parametrize("rate", [5, 10, 30, 200])
@pytest.mark.parametrize(
    "sample_angles",
    [
        sample_survey,
        lambda t: (0.5 * np.sin(6.28 * t), 0.2 * np.sin(12.56 * t)),
        lambda t: (0.5 * (int(2 * t) % 2), 0.0),  # a head that reports its targets
        lambda t: (np.pi * (-1) ** round(1000 * t), 0.0),  # at the wrap-around
        lambda t: np.random.default_rng(round(1000 * t)).uniform(-1, 1, 2),
    ],
)
def test_one_publisher_is_no_conflict(sample_angles, rate):
    assert find_constant_publisher(make_messages(sample_angles, rate)) is None


def test_a_conflict_ends_when_the_second_publisher_stops():
    detector, zeros = ConflictDetector(), make_messages(lambda _: (0.0, 0.0), 10, start=100.007, end=101)
    conflicts = []
    for stamp, positions in interleave_messages(make_messages(lambda _: (0.5, 0.1), 50), zeros):
        detector.add_positions(stamp, positions)
        conflicts += [stamp] * bool(detector.conflict)
    assert conflicts[0] < 100.4 and 101 < conflicts[-1] < 104.6


def test_a_head_holds_no_position_that_a_second_publisher_sent():
    commands = []
    head = RosHead(lambda *command: commands.append(command), NAMES, "/joint_states", timeout=60.0)
    zeros = make_messages(lambda _: (0.0, 0.0), 10, start=100.007)
    with pytest.raises(GazeError, match="two publishers"):
        for stamp, positions in interleave_messages(make_messages(sample_survey, 50), zeros):
            head.add_joint_state(stamp, positions.items())
    with pytest.raises(ReplyError):
        head.halt()
    assert not commands


@pytest.mark.parametrize("has_second_publisher", [False, True])
@pytest.mark.parametrize("is_separate", [False, True])
def test_a_bag_gives_the_heads_own_rests(tmp_path, caplog, is_separate, has_second_publisher):
    messages = make_messages(sample_survey, 50)
    if is_separate:
        messages = [(stamp, {name: positions[name]}) for stamp, positions in messages for name in NAMES]
    if has_second_publisher:
        messages += make_messages(lambda _: (0.0, 0.35), 10, start=100.007)
    records = [(t, "/joint_states", make_joint_state(t, [*positions.values()], positions)) for t, positions in messages]
    records += [(t, "/image", make_image(t, np.zeros((4, 4), np.uint8))) for t in np.arange(100.013, 105.5, 0.1)]
    with Bag(write_bag(tmp_path / "bag", [record[1:] for record in interleave_messages(records)])) as bag:
        views = Recording.from_bag(bag, Sources()).find_still_views(bag)
    assert np.allclose(list(views.values()), STOPS)
    assert ("second publisher" in caplog.text) == has_second_publisher
