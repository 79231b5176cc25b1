"""Faults of the base, the clocks, the camera and the head, on synthetic estimates at 30 Hz. Angles are in degrees."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.estimates import (
    AXES,
    COVERED,
    compute_error_deg,
    compute_sigma_deg,
    make_aligned_estimate,
    make_coarse_estimate,
)

from pan_tilt_pose.coding import Belief
from pan_tilt_pose.pose import Rejection
from pan_tilt_pose.recording import JointTrack
from pan_tilt_pose.stream import StreamGate

TIMES = np.arange(240) / 30
SINUSOID = (40, 15) * np.sin(TIMES[:, None] * (0.8, 1.3))
REST = np.zeros_like(SINUSOID)


def make_ramp(start, end, value):
    return np.interp(TIMES, [start, end], [0, value])


def make_pans(pans):
    return np.column_stack([pans, np.zeros_like(TIMES)])


def make_estimates(angles, **fields):
    """Each has sensor noise in its belief. The map ends at a pan of 60 degrees."""
    rng = np.random.default_rng(0)
    beliefs = (Belief(AXES, tuple(rng.dirichlet(np.ones(axis.count)) for axis in AXES)) for _ in angles)
    return [
        make_aligned_estimate(pose, belief=belief, **fields) if abs(pose[0]) < 60 else COVERED
        for pose, belief in zip(angles, beliefs, strict=True)
    ]


def run_gate(estimates, reckoned, yaws=None, xs=0 * TIMES, joint_stamps=100 + TIMES, image_stamps=100 + TIMES):
    gate, results = StreamGate(), []
    for index, estimate in enumerate(estimates):
        gate.add_joint_state(joint_stamps[index], np.radians(reckoned[index]))
        if yaws is not None:
            gate.add_odometry(joint_stamps[index], 3 + xs[index], -2, np.radians((yaws[index] + 350) % 360 - 180))
        results.append(gate.update(estimate, image_stamps[index]))
    return gate, results


def compute_errors(results, truth):
    return np.array([compute_error_deg(fused, pose) for fused, pose in zip(results, truth, strict=True)])


@pytest.mark.parametrize("odometry_scale", [1.0, 1.05, -1.0])
@pytest.mark.parametrize("yaw", [20, -120, 360])
def test_base_yaw_is_neither_pan_nor_slip(yaw, odometry_scale):
    yaws = make_ramp(1, 5, yaw)
    headings = make_pans((yaws + 180) % 360 - 180)
    gate, results = run_gate(make_estimates(headings), REST + 2, odometry_scale * yaws)
    assert compute_errors(results, REST).max() < 0.05
    assert gate.slips == 0 and results[-1].accepted == (yaw != -120)
    if results[-1].accepted:
        assert compute_error_deg(results[-1].pose, headings[-1]) < 0.01


def test_base_and_head_may_move_together():
    yaws = 15 * np.sin(TIMES)
    gate, results = run_gate(make_estimates(SINUSOID + make_pans(yaws)), 1.01 * SINUSOID + 3, 1.03 * yaws)
    errors = compute_errors(results, SINUSOID)
    assert gate.slips == 0 and errors.max() < 0.6
    assert (errors < 0.01 + 3 * np.array([compute_sigma_deg(fused) for fused in results])).all()


def test_base_yaw_is_removed_from_network_estimates():
    yaws = make_ramp(1, 3, 30)
    gate, results = run_gate(map(make_coarse_estimate, make_pans(yaws)), REST, 1.03 * yaws)
    assert gate.slips == 0 and compute_errors(results, REST).max() < 1


@pytest.mark.parametrize("slip_time", [2, 6])
def test_a_slip_is_corrected_during_and_after_base_yaw(slip_time):
    yaws, truth = make_ramp(1, 4, 20), make_pans(5.0 * (slip_time < TIMES))
    gate, results = run_gate(make_estimates(truth + make_pans(yaws)), REST, yaws)
    assert gate.slips == 1 and compute_error_deg(results[-1], truth[-1]) < 0.1


def test_spinning_wheels_and_gyro_drift_do_not_move_the_pan():
    gate, results = run_gate(make_estimates(REST), REST, make_ramp(1, 3, 60) + 0.02 * TIMES)
    assert gate.slips == 0 and compute_errors(results, REST).max() < 0.01


def test_nothing_is_corrected_away_from_the_mapped_position():
    """The map still accepts the frames, with parallax. The base returns turned by 8 degrees more than it reports."""
    xs = make_ramp(1, 3, 1.0) - make_ramp(4, 6, 0.97)
    gate, results = run_gate(make_estimates(make_pans(25 * xs + make_ramp(3, 4, 8))), REST - 4, 0 * TIMES, xs)
    assert {fused.rejection for fused in results[35:160]} == {Rejection.BASE_AWAY}
    assert gate.slips == 0 and compute_errors(results, REST).max() < 0.05 and results[-1].accepted


def test_a_base_that_arrives_turned_in_another_region_keeps_the_joint_offset():
    estimates = [*make_estimates(REST[:60], region="hall"), *[COVERED] * 120]
    estimates += make_estimates(make_pans(0 * TIMES + 30)[:60], region="lab")
    gate, results = run_gate(estimates, REST - 4, make_ramp(2, 6, 77), make_ramp(2, 6, 3))
    assert (gate.slips, results[-1].region, results[-1].accepted) == (0, "lab", True)
    assert compute_errors(results, REST).max() < 0.05 and compute_error_deg(results[-1].pose, (30, 0)) < 0.01


@given(st.floats(0.01, 0.99), st.integers(-2, 2))
def test_a_clock_step_is_no_slip_whichever_stream_has_it_first(step, frame_lag):
    indices = np.arange(len(TIMES))
    joint_stamps, image_stamps = (100 + TIMES - step * (indices >= first) for first in (120, 120 + frame_lag))
    gate, results = run_gate(make_estimates(SINUSOID), SINUSOID + 3, None, None, joint_stamps, image_stamps)
    errors = compute_errors(results, SINUSOID)
    assert gate.slips == 0 and errors[130:].max() < 0.01
    assert errors.max() < 1 or step < 0.15


@pytest.mark.parametrize("stream", ["joint_stamps", "image_stamps"])
def test_a_step_of_one_clock_alone_is_no_slip(stream):
    stamps = {stream: 100 + TIMES - 0.8 * (TIMES > 3)}
    gate, results = run_gate(make_estimates(SINUSOID), SINUSOID + 3, **stamps)
    assert gate.slips == 0 and compute_errors(results, SINUSOID).max() < 0.01


@pytest.mark.parametrize("stamp", [0.0, 1234.5])
def test_constant_stamps_are_named_and_paired_by_arrival(stamp):
    estimates = [COVERED if index % 20 == 19 else entry for index, entry in enumerate(make_estimates(SINUSOID))]
    gate, results = run_gate(estimates, SINUSOID + 3, None, None, 0 * TIMES + stamp, 0 * TIMES + stamp)
    assert gate.slips == 0 and compute_errors(results, SINUSOID).max() < 0.01
    assert "stamps stay at" in results[-1].fault


def test_nan_joint_states_are_named_as_such():
    gate, results = run_gate(make_estimates(SINUSOID), np.where(((TIMES > 2) & (TIMES < 4))[:, None], np.nan, SINUSOID))
    assert "NaN" in results[110].fault and not any("stale" in fused.fault for fused in results)
    assert (gate.slips, results[-1].fault) == (0, "")


@pytest.mark.parametrize("speed", [2, 25])
def test_a_frozen_camera_is_named_and_dead_reckoning_continues(speed):
    truth = make_pans(make_ramp(1, 3, 2 * speed))
    estimates = make_estimates(truth)
    estimates[25:200] = 175 * estimates[25:26]
    gate, results = run_gate(estimates, truth + 3)
    assert gate.slips == 0 and compute_errors(results, truth).max() < 0.41
    assert results[199].rejection is Rejection.FROZEN_CAMERA and results[199].fault.startswith("frozen camera")
    assert results[200].accepted and not results[200].fault


def test_a_stalled_motor_is_followed_and_named():
    _, results = run_gate(make_estimates(REST), make_pans(make_ramp(1, 3, 90)))
    assert (compute_errors(results, REST) > 0.01).sum() <= 2  # as for any slip, the third frame confirms it
    assert results[-1].accepted and results[-1].fault.startswith("stalled motor") and "pan" in results[-1].fault


@pytest.mark.parametrize("phase", [0, 11, 29])
@pytest.mark.parametrize("truth", [SINUSOID, make_pans(make_ramp(2, 3.3, 15) + make_ramp(5.5, 7, -40))])
@pytest.mark.parametrize("has_noise", [True, False])
def test_slow_polls_are_named_and_are_no_slip(truth, phase, has_noise):
    estimates = (
        make_estimates(truth)
        if has_noise
        else [make_aligned_estimate(pose, belief=make_coarse_estimate(pose).belief) for pose in truth]
    )
    polled_indices = np.maximum((np.arange(len(TIMES)) + phase) // 30 * 30 - phase, 0)
    gate, results = run_gate(estimates, truth[polled_indices] + 3)
    assert gate.slips == 0 and compute_errors(results, truth)[5:].max() < 0.5
    assert results[-1].fault.startswith("slowly polled")


def test_a_head_that_is_pushed_slowly_is_followed_and_then_reported():
    truth = make_pans(make_ramp(1, 2, 10))
    gate, results = run_gate(make_estimates(truth), REST)
    assert compute_errors(results, truth).max() < 0.01 and not results[-1].fault
    assert gate.slips == 1 and np.degrees(gate.last_slip) == pytest.approx((10, 0), abs=0.1)


def test_slow_polls_give_rests_that_end_before_the_head_moves():
    stamps, knots = np.arange(0, 40, 0.05), np.cumsum([0, *[3.0, 1.3] * 10])
    truth = np.interp(stamps, knots, 0.3 * (np.arange(len(knots)) // 2))
    polled = truth[np.arange(len(stamps)) // 20 * 20]
    track = JointTrack.from_samples([(stamp, np.array([pan, 0])) for stamp, pan in zip(stamps, polled, strict=True)])
    rests = list(track.find_rests())
    assert len(rests) >= 9
    assert all(np.ptp(np.interp(rest, stamps, truth)) < 1e-9 for rest in rests)


def test_a_duplicate_wall_outside_the_map_is_no_slip():
    truth = make_pans(make_ramp(1, 5, 170))
    gate, results = run_gate(make_estimates((truth + 90) % 180 - 90), truth + 3)
    assert gate.slips == 0 and compute_errors(results, truth).max() < 0.01
    assert results[-1].rejection is Rejection.ALIASED_VIEW


def test_joint_values_that_jump_outside_the_map_are_a_slip():
    gate, results = run_gate(make_estimates(REST), make_pans(120.0 * (TIMES > 2)))
    assert gate.slips == 1 and compute_error_deg(results[-1], (0, 0)) < 0.01


def test_a_restarted_gate_continues_from_the_base_state():
    yaws = make_ramp(1, 3, 20)
    state = run_gate(make_estimates(make_pans(yaws + 5)), REST, yaws)[1][-1].base_state
    estimates = [replace(entry, base_state=state) for entry in make_estimates(make_pans(0 * TIMES + 25))]
    assert compute_error_deg(run_gate(estimates, REST, 0 * TIMES + 20)[1][-1], (5, 0)) < 0.01
    assert all(fused.rejection is Rejection.BASE_AWAY for fused in run_gate(estimates, REST)[1])  # no odometry yet
