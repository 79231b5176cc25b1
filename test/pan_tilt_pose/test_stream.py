import tracemalloc

import numpy as np
import pytest
from support.estimates import COVERED, compute_error_deg, compute_sigma_deg, make_aligned_estimate, make_coarse_estimate

from pan_tilt_pose.pose import Estimate
from pan_tilt_pose.stream import StreamGate


def sample_sinusoid(time):
    return (40, 15) * np.sin(time * np.array([0.8, 1.3]))


def sample_trapezoid(time):
    """Rests for a second, then pans at 0.5 rad/s for two, rests, and pans back."""
    return np.array([np.degrees(np.interp(max(time, 0) % 6, [0, 1, 3, 4, 6], [0, 0, 1, 1, 0])), 5.0])


def run_stream(gate, path, start, end, delay=0.0, make_estimate=make_aligned_estimate, joint_rate=50, reckon=None):
    """Feeds joint states and frames in the order of their stamps. Gives the results and their errors."""
    reckon = reckon or (lambda time: path(time) + 3)
    joints = [(time, False) for time in np.arange(start, end, 1 / joint_rate)]
    frames = [(time, True) for time in np.arange(start + 0.004, end, 1 / 30)]
    results, errors = [], []
    for time, is_frame in sorted(joints + frames):
        if is_frame:
            results.append(gate.update(make_estimate(path(time - delay)), time))
            errors.append(compute_error_deg(results[-1], path(time - delay)))
        else:
            gate.add_joint_state(time, np.radians(np.round(reckon(time) / 0.05) * 0.05))
    return results, np.array(errors)


@pytest.mark.parametrize("path", [sample_sinusoid, sample_trapezoid])
@pytest.mark.parametrize("delay", [0.0, 0.04, 0.15, 0.3])
def test_a_late_camera_is_measured_and_is_no_slip(path, delay):
    gate = StreamGate()
    results, errors = run_stream(gate, path, 0, 8, delay)
    assert gate.delay == pytest.approx(delay, abs=0.011)
    assert gate.slips == 0
    assert np.mean([fused.accepted for fused in results]) > 0.98
    assert errors[90:].max() < 0.01
    assert np.degrees(results[-1].offset) == pytest.approx((-3, -3), abs=0.4)


def test_the_delay_is_found_from_network_estimates_too():
    gate = StreamGate()
    run_stream(gate, sample_trapezoid, 0, 20, 0.2, make_estimate=make_coarse_estimate)
    assert gate.delay == pytest.approx(0.2, abs=0.03)
    assert gate.slips == 0


def test_a_slip_under_a_late_camera_is_still_one_slip():
    gate = StreamGate()
    run_stream(
        gate, sample_sinusoid, 0, 8, 0.15, reckon=lambda time: sample_sinusoid(time) + (time > 5) * np.array([5, -2])
    )
    assert gate.slips == 1
    assert np.degrees(gate.last_slip) == pytest.approx((-5, 2), abs=0.5)
    assert gate.delay == pytest.approx(0.15, abs=0.011)


def test_a_camera_that_restarts_with_another_delay_is_measured_again():
    gate = StreamGate()
    run_stream(gate, sample_trapezoid, 0, 6.5, 0.05)
    for time in np.arange(6.5, 9.5, 0.02):
        gate.add_joint_state(time, np.radians(sample_trapezoid(time) + 3))
    run_stream(gate, sample_trapezoid, 9.5, 15, 0.25)
    assert gate.delay == pytest.approx(0.25, abs=0.011)
    assert gate.slips == 0


def test_a_delay_past_the_limit_is_named():
    results, _ = run_stream(StreamGate(), sample_sinusoid, 0, 10, 0.45)
    assert "max_delay" in results[-1].fault


@pytest.mark.parametrize("path", [sample_sinusoid, sample_trapezoid])
def test_slowly_polled_joints_are_extrapolated(path):
    gate = StreamGate()
    results, _ = run_stream(gate, path, 0, 8, joint_rate=8)
    assert np.mean([fused.accepted for fused in results]) > 0.98
    assert gate.slips == 0


def test_a_covered_frame_is_predicted_at_its_own_stamp_not_the_last_joint_state():
    gate = StreamGate()
    run_stream(gate, sample_trapezoid, 0, 2, joint_rate=10)
    assert compute_error_deg(gate.update(COVERED, 2.0), sample_trapezoid(2.0)) < 0.1


def test_stamps_that_step_back_a_little_are_no_loop():
    gate = StreamGate()
    for stamp, estimate in zip(
        (1.00, 1.03, 0.99, 1.10), (make_aligned_estimate((10, 5)), COVERED, COVERED, COVERED), strict=True
    ):
        gate.add_joint_state(stamp, np.zeros(2))
        fused = gate.update(estimate, stamp)
        assert fused.calibrated
        assert compute_error_deg(fused, (10, 5)) < 1e-9


def test_a_looped_bag_resets_the_gate():
    gate = StreamGate()
    run_stream(gate, sample_sinusoid, 0, 5, reckon=lambda time: sample_sinusoid(time) + 6 * (time > 3))
    results, errors = run_stream(gate, sample_sinusoid, 0, 2, reckon=sample_sinusoid)
    assert all(fused.accepted and not fused.fault for fused in results)
    assert errors.max() < 1e-9
    assert gate.slips == 1


def test_joint_states_are_corrected_while_no_frames_come():
    gate = StreamGate()
    gate.add_joint_state(0.0, np.array([0.1, 0.2]))
    assert gate.are_frames_overdue()
    assert not gate.coast(0.0).calibrated
    run_stream(gate, sample_sinusoid, 0, 3)
    assert not gate.are_frames_overdue()
    sigmas = []
    for time in np.arange(3, 5, 0.1):
        gate.add_joint_state(time, np.radians(sample_sinusoid(time) + 3))
        fused = gate.coast(time)
        assert compute_error_deg(fused, sample_sinusoid(time)) < 0.3
        sigmas.append(compute_sigma_deg(fused))
    assert gate.are_frames_overdue()
    assert sigmas[-1] > 3 * sigmas[0]


def test_absent_stale_and_foreign_joint_states_are_named_and_frames_still_answer():
    gate = StreamGate()
    assert gate.update(make_aligned_estimate((1, 2)), 0.0).fault.startswith("no joint states")
    run_stream(gate, sample_sinusoid, 0, 1)
    fused = gate.update(make_aligned_estimate((30, 2)), 1.9)
    assert fused.fault.startswith("stale joint states")
    assert compute_error_deg(fused, (30, 2)) < 1e-9
    results, errors = run_stream(gate, sample_sinusoid, 2, 3)
    assert errors.max() < 1e-9
    assert (results[-1].fault, gate.slips) == ("", 0)
    gate = StreamGate()
    gate.add_joint_state(1.7e9, np.zeros(2))
    assert "another clock" in gate.update(make_aligned_estimate((1, 2)), 12.0).fault


def test_memory_is_bounded():
    gate = StreamGate()
    run_stream(gate, sample_sinusoid, 0, 2)
    tracemalloc.start()
    run_stream(gate, sample_sinusoid, 2, 12, joint_rate=1000)
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated < 300_000
    assert gate.update(make_aligned_estimate(sample_sinusoid(12)), 12).accepted


def test_positions_are_gated_against_odometry_in_a_turned_frame():
    gate, odometry_yaw = StreamGate(), 2.0
    to_odometry = np.array(
        [[np.cos(odometry_yaw), np.sin(odometry_yaw)], [-np.sin(odometry_yaw), np.cos(odometry_yaw)]]
    )
    for frame, time in enumerate(np.arange(120) / 30):
        heading, position = 0.3 * time, np.array([np.sin(0.3 * time), 1 - np.cos(0.3 * time)])
        is_outlier = frame % 20 == 19
        estimate = Estimate(
            True, "", heading, 0.0, 1e-6 * np.eye(2), None, True, "", position + 0.4 * is_outlier, 1e-5 * np.eye(2)
        )
        if frame == 0:
            assert gate.update(estimate, time).fault.startswith("no odometry")
        gate.add_odometry(time, *(1.02 * to_odometry @ position + 5), heading - odometry_yaw)
        fused = gate.update(COVERED if 60 <= frame < 90 else estimate, time)
        assert fused.accepted == (not is_outlier and not 60 <= frame < 90)
        assert fused.position == pytest.approx(position, abs=0.01)
        assert fused.pan == pytest.approx(heading, abs=1e-3)


def make_position_estimate(heading, position):
    return Estimate(True, "", heading, 0.0, 1e-6 * np.eye(2), None, True, "", np.array(position), 1e-5 * np.eye(2))


def test_a_camera_ahead_of_the_base_s_centre_or_a_carried_base_is_no_slip_of_the_head():
    gate = StreamGate()
    for frame, time in enumerate(np.arange(150) / 30):
        heading, carried, slip = time / 2, 0.5 * (frame >= 90), 0.2 * (frame >= 140)
        position = 0.3 * np.array([np.cos(heading), np.sin(heading)]) + carried
        gate.add_odometry(time, 0, 0, heading)
        fused = gate.update(make_position_estimate(heading + slip, position), time)
        assert gate.slips == (frame >= 142)
    assert fused.position == pytest.approx(position)
    assert gate.last_slip == pytest.approx((0.2, 0), abs=1e-3)


def test_the_network_may_come_back_with_another_kind_of_map():
    gate = StreamGate()
    for frame, time in enumerate(np.arange(30) / 30):
        estimate = make_position_estimate(0.0, (1.0, 2.0)) if 10 <= frame < 20 else make_aligned_estimate((0, 0))
        gate.add_joint_state(time, np.zeros(2))
        gate.add_odometry(time, 0, 0, 0)
        fused = gate.update(estimate, time)
        assert fused.accepted and not fused.fault and (fused.position is None) == (estimate.position is None)


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_step_at_constant_speed_invents_no_delay(seed):
    gate, rng = StreamGate(), np.random.default_rng(seed)
    for index in range(30):
        stamp = 100 + index / 10 - 0.8 * (index >= 15)
        gate.add_joint_state(stamp, np.radians([index, 0]))
        gate.update(make_aligned_estimate(rng.normal((index, 0), 0.002)), stamp)
        assert gate.delay == 0
