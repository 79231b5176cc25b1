import itertools
import math
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.surveys import build_sequence, find_line, locate_deg, render_mounted_view
from support.views import SMALL_CAMERA, render_view

from active_gaze.simulator.stage import HEAD_POSITION
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle
from pan_tilt_pose import train
from pan_tilt_pose.calibration import view_selection
from pan_tilt_pose.calibration.graph.averaging import average_rotations
from pan_tilt_pose.calibration.graph.edges import Edge
from pan_tilt_pose.calibration.graph.features import FeaturePair, View
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.calibration.transients import remove_transients
from pan_tilt_pose.calibration.unlabelled import level_rotations
from pan_tilt_pose.methods.aligned.training import map_survey

SWEEP = np.array([(20, -10), (5, -8), (-10, 0), (-25, 8), (-10, 14), (8, 12), (24, 6)], float)


@pytest.mark.parametrize(
    ("camera", "roll_deg"),
    [
        (replace(SMALL_CAMERA, distortion=(-0.12,)), 2),
        (SMALL_CAMERA, 90),
        (Camera.from_fov(320, 240, math.radians(150), "equidistant"), 0),
    ],
    ids=["distorted", "sideways", "fisheye"],
)
def test_pan_is_zero_at_the_first_frame_and_tilt_at_the_horizon(camera, roll_deg):
    keyframe_map, findings = map_survey(build_sequence([render_mounted_view(pose, camera, roll_deg) for pose in SWEEP]))
    assert keyframe_map.rig.camera.model == camera.model
    assert "pan is zero at frame 0" in find_line(findings, "No labels")
    assert locate_deg(keyframe_map, render_mounted_view((-3, 4), camera, roll_deg)) == pytest.approx([-23, 4], abs=0.2)


def test_a_full_revolution_of_shuffled_photographs_is_closed():
    pans = np.r_[0, np.random.default_rng(0).permutation(np.arange(30, 360, 30))]
    keyframe_map, findings = map_survey(build_sequence([render_view(pan, -12) for pan in pans]))
    assert findings[0].endswith("a closed revolution.")
    for pan in (-170, -15, 100):
        assert locate_deg(keyframe_map, render_view(pan, -9)) == pytest.approx([pan, -9], abs=0.15)


def test_pan_is_continuous_past_half_a_revolution_and_a_supplied_lens_is_kept():
    keyframe_map, _ = map_survey(build_sequence([render_view(pan, 0) for pan in range(0, 241, 30)], SMALL_CAMERA))
    assert keyframe_map.rig.camera == SMALL_CAMERA
    assert locate_deg(keyframe_map, render_view(225, 3)) == pytest.approx([225, 3], abs=0.3)


def test_blank_and_blurred_frames_do_not_become_keyframes():
    sharp = [render_view(pan, 0) for pan in range(0, 41, 4)]
    frames = [np.zeros_like(sharp[0]), *(cv2.blur(f, (9, 1)) if n % 2 else f for n, f in enumerate(sharp))]
    keyframe_map, findings = map_survey(build_sequence(frames))
    assert "pan is zero at frame 1," in find_line(findings, "No labels")
    assert all(any(np.array_equal(k.image, frame) for frame in sharp) for k in keyframe_map.keyframes)


def test_a_passer_by_is_replaced_and_the_other_keyframes_are_unchanged():
    orientations = np.radians([(pan, 0, 0) for pan in (0, -16, -8, 8, 16)])
    clean = [render_view(*np.degrees(orientation[:2])) for orientation in orientations]
    images = [clean[0].copy(), *clean[1:]]
    images[0][60:200, 130:190] = 255
    keyframes = [Keyframe.from_image(*each, np.eye(2)) for each in zip(images, orientations, strict=True)]
    first, *others = remove_transients(keyframes, Rig(SMALL_CAMERA))
    assert np.mean(cv2.absdiff(first.image, clean[0])[60:200, 130:190]) < 6
    assert all(np.array_equal(keyframe.image, image) for keyframe, image in zip(others, clean[1:], strict=True))


def test_revisited_directions_add_no_views_and_frames_are_released():
    images, alive, counts = [render_view(pan, 0) for pan in range(0, 31, 3)], weakref.WeakSet(), []

    def generate_views(pass_count):
        for image in itertools.chain(*[images + images[::-1]] * pass_count):
            alive.add(view := View(image))
            counts.append(len(alive))
            yield view

    view_count = len(view_selection.select_views(generate_views(1)))
    assert len(view_selection.select_views(generate_views(3))) == view_count
    assert max(counts) <= view_count + 4


def test_the_spacing_widens_until_too_many_distinct_views_are_refused(monkeypatch):
    monkeypatch.setattr(view_selection, "SPACINGS", ((0.08, 3), (0.3, 3)))
    assert len(view_selection.select_views(View(render_view(pan, 0)) for pan in range(0, 41, 8))) <= 3
    with pytest.raises(GazeError, match="by 270, there are more than 3 distinct views"):
        view_selection.select_views(View(render_view(pan, 0), str(pan)) for pan in range(0, 360, 90))


@pytest.mark.parametrize(
    ("render", "message"),
    [
        (lambda t: render_view(0, 0), "does not rotate"),
        (lambda t: render_view(0, 0) * 0, "dark or blank"),
        (lambda t: render_view(20, 0, position=np.add(HEAD_POSITION, (1.5 * t - 0.8, 0, 0))), "the camera travels"),
        (lambda t: render_view(0, 0, position=np.add(HEAD_POSITION, (0, 2 * t - 1, 0))), "the camera travels"),
        (lambda t: render_view(0, 0, seed=round(2 * t)), "no two of 3 views overlap"),
    ],
    ids=["static", "blank", "forwards", "sideways", "unrelated"],
)
def test_a_sequence_without_a_pure_rotation_is_refused_with_its_cause(render, message):
    with pytest.raises(GazeError, match=message):
        train(build_sequence([render(t) for t in np.linspace(0, 1, 8)]))


def test_the_paper_method_needs_labels():
    with pytest.raises(GazeError, match="the paper method needs labels"):
        train(build_sequence([render_view(0, 0)]), "paper")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0, math.pi / 2]))
def test_levelling_is_independent_of_the_reference_frame(seed, roll):
    rng = np.random.default_rng(seed)
    orientations = np.c_[np.linspace(0, 2, 12), rng.uniform(-0.4, 0.4, 12), np.full(12, roll)]
    rotations = Rotation.random(rng=rng).as_matrix() @ [Rig(SMALL_CAMERA).compute_rotation(o) for o in orientations]
    levelled, nominal_roll = level_rotations(rotations, 1.0)
    assert nominal_roll == roll
    assert wrap_angle(levelled - orientations) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("angle_scale", [0.9, 1.0, 1.15])
def test_averaging_closes_a_revolution_and_drops_a_false_edge(angle_scale):
    views = [View(np.empty(0)) for _ in range(12)]

    def make_edge(source, target, angle_deg, inlier_count):
        pair = FeaturePair(views[source], views[target], *np.zeros((2, inlier_count, 2)))
        return Edge(pair, Rotation.from_euler("y", angle_scale * angle_deg, degrees=True).as_matrix())

    edges = [make_edge(index, (index + 1) % 12, 30, 50) for index in range(12)]
    graph = average_rotations(views, [*edges, make_edge(2, 7, 10, 20)], can_magnify=True)
    assert graph.magnification == pytest.approx(angle_scale, rel=0.015)
    assert [edge.inlier_count for edge in graph.edges] == [50] * 12
    assert np.degrees(Rotation.from_matrix(graph.rotations[[3, 9]]).magnitude()) == pytest.approx(90, abs=0.5)
