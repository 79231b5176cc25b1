from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.estimates import (
    COVERED,
    compute_error_deg,
    compute_sigma_deg,
    make_aligned_estimate,
    make_bimodal_estimate,
    make_coarse_estimate,
)

from gaze_common.errors import GazeError
from pan_tilt_pose import Gate
from pan_tilt_pose.gate import GateConfig

STAMPS = np.arange(300) / 30
PATH = (40, 15) * np.sin(STAMPS[:, None] * (0.8, 1.3))


def run_gate(estimates, reckoned, gate=None):
    gate = gate or Gate()
    return [gate.update(e, np.radians(r), t) for e, r, t in zip(estimates, reckoned, STAMPS, strict=False)]


def compute_errors(results, truth=PATH):
    return np.array([compute_error_deg(fused, pose) for fused, pose in zip(results, truth, strict=False)])


def get_slips(results):
    return [np.degrees(fused.slip) for fused in results if fused.slip is not None]


def make_network_error(seed):
    """Errors of 1.5 degrees on each axis that depend on the pose, as a network's do."""
    rng = np.random.default_rng(seed)
    waves, phases = rng.normal(0, 0.5, (2, 2, 20)), rng.uniform(0, 7, (2, 20))
    return lambda pose: pose + 1.5 * np.sin(np.asarray(pose, float) @ waves + phases).sum(axis=1) / np.sqrt(10)


@given(st.floats(-170, 170), st.floats(-40, 40))
def test_an_unknown_start_is_found_at_once_and_is_no_slip(pan, tilt):
    results = run_gate(map(make_aligned_estimate, PATH[:10]), PATH - (pan, tilt))
    assert compute_errors(results).max() < 1e-9
    assert np.degrees(results[-1].offset) == pytest.approx((pan, tilt), abs=1e-6)
    assert not get_slips(results)


def test_before_any_frame_the_result_is_uncorrected_dead_reckoning():
    fused = Gate().update(COVERED, np.array([4.0, 0.2]), 0.0)
    assert (fused.pan, fused.tilt, fused.calibrated, fused.accepted) == (4.0, 0.2, False, False)
    assert fused.reason == "featureless view"
    assert compute_sigma_deg(fused) > 90


def test_scale_error_and_backlash_are_followed_without_a_slip():
    results = run_gate(map(make_aligned_estimate, PATH), 1.02 * PATH + 0.2 * np.sign(np.gradient(PATH, axis=0)))
    assert all(fused.accepted for fused in results)
    assert not get_slips(results)


@pytest.mark.parametrize("outliers", [[(3, 0)], [(0, -1.5)], [(30, 5), (30, 5)], [(10, 0), (-20, 4), (5, 9), (40, 0)]])
def test_outliers_are_discarded(outliers):
    measured = PATH.copy()
    measured[100 : 100 + len(outliers)] += outliers
    results = run_gate(map(make_aligned_estimate, measured), PATH + 7)
    assert compute_errors(results).max() < 0.01
    assert results[100].reason.startswith("disagrees with dead reckoning: ")
    assert results[100].inconsistency == pytest.approx(np.radians(np.linalg.norm(outliers[0])))
    assert not get_slips(results)


def test_a_wrong_first_frame_is_replaced_and_is_no_slip():
    results = run_gate([make_aligned_estimate((50, 0)), *map(make_aligned_estimate, PATH[1:20])], PATH)
    assert compute_errors(results)[3:].max() < 1e-9
    assert not get_slips(results)


@pytest.mark.parametrize("jump", [(5, -2), (0, 1.5), (-120, 0)])
def test_a_slip_is_reported_once_and_corrected_in_three_frames(jump):
    reckoned = PATH.copy()
    reckoned[100:] -= jump
    results = run_gate(map(make_aligned_estimate, PATH), reckoned)
    assert compute_errors(results)[102:].max() < 1e-9
    assert get_slips(results) == [pytest.approx(jump, abs=0.01)]


@pytest.mark.parametrize("lost_fraction", [0.2, 0.6, 1.0])
def test_a_head_that_loses_steps_while_reporting_its_target_is_followed(lost_fraction):
    steps = np.zeros((90, 2))
    steps[30:60, 0] = 2.0
    reckoned = steps.cumsum(axis=0)
    truth = (1 - lost_fraction) * reckoned
    results = run_gate(map(make_aligned_estimate, truth), reckoned)
    assert compute_errors(results, truth)[32:].max() < 1e-9
    assert np.sum(get_slips(results), axis=0) == pytest.approx((-60 * lost_fraction, 0), abs=2.5)


def test_coasting_widens_the_covariance_and_uses_the_learned_scale():
    estimates = [COVERED if 200 <= frame < 260 else make_aligned_estimate(pose) for frame, pose in enumerate(PATH)]
    results = run_gate(estimates, 1.03 * PATH)
    sigmas = np.array([compute_sigma_deg(fused) for fused in results])
    assert (np.diff(sigmas[199:260]) > 0).all()
    assert compute_errors(results)[200:260].max() < 0.05
    assert results[260].accepted
    assert not get_slips(results)


@pytest.mark.parametrize("make_estimate", [make_aligned_estimate, make_coarse_estimate])
def test_the_covariance_does_not_shrink_at_rest(make_estimate):
    results = run_gate([make_estimate((10, 5))] * 300, np.zeros((300, 2)))
    assert min(map(compute_sigma_deg, results)) == pytest.approx(compute_sigma_deg(results[0]))
    assert max(map(compute_sigma_deg, results)) == pytest.approx(compute_sigma_deg(results[0]), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_moving_averages_out_the_errors_of_the_network(seed):
    measured = np.array(list(map(make_network_error(seed), PATH)))
    results = run_gate(map(make_coarse_estimate, measured), 1.01 * PATH + (7, -4))
    assert compute_errors(results)[60:].mean() < 0.45 * np.linalg.norm(measured - PATH, axis=1).mean()
    assert np.mean(compute_errors(results) < 2 * np.array([compute_sigma_deg(fused) for fused in results])) > 0.9
    assert not get_slips(results)


def test_network_estimates_reveal_a_slip():
    reckoned = PATH.copy()
    reckoned[120:] += (8, 0)
    results = run_gate(map(make_coarse_estimate, map(make_network_error(0), PATH)), reckoned)
    assert compute_errors(results)[180:].max() < 2
    assert get_slips(results) == [pytest.approx((-8, 0), abs=2.5)]


def test_a_push_is_found_at_rest_but_a_lasting_network_error_is_not_one():
    truth = np.vstack([PATH[:150], np.tile(PATH[150], (150, 1))])
    biased = truth.copy()
    biased[146:] += (6, 0)
    results = run_gate(map(make_coarse_estimate, biased), truth)
    assert compute_errors(results, truth).max() < 1
    pushed = truth.copy()
    pushed[200:] += (10, 0)
    results = run_gate(map(make_coarse_estimate, pushed), truth)
    assert compute_errors(results, pushed)[240:].max() < 1
    assert len(get_slips(results)) == 1


def test_dead_reckoning_selects_the_smaller_of_two_modes():
    estimates = [
        *map(make_coarse_estimate, PATH[:30]),
        *(make_bimodal_estimate(pan, pan - 30, tilt) for pan, tilt in PATH[30:90]),
    ]
    results = run_gate(estimates, PATH + 3)
    assert all(fused.accepted for fused in results)
    assert compute_errors(results).max() < 0.1
    assert not Gate().update(estimates[-1], np.zeros(2), 0.0).calibrated


@pytest.mark.parametrize("lowest", [-180, 0])
@pytest.mark.parametrize("reckoning_wraps", [False, True])
def test_pan_wraps_as_the_labels_do(reckoning_wraps, lowest):
    truth = np.column_stack([np.arange(300) * 3.0, np.zeros(300)])
    wrapped = (truth + 1 - lowest) % 360 + lowest
    estimates = [make_aligned_estimate(pose) if frame % 60 < 50 else COVERED for frame, pose in enumerate(wrapped)]
    results = run_gate(estimates, (wrapped if reckoning_wraps else truth) + 20)
    assert np.degrees([fused.pan for fused in results]) == pytest.approx(wrapped[:, 0])
    assert not get_slips(results)


@pytest.mark.parametrize("make_estimate", [make_aligned_estimate, make_coarse_estimate])
@pytest.mark.parametrize(("signs", "name"), [((-1, 1), "sign of pan in"), ((1, -1), "sign of tilt in")])
def test_reversed_dead_reckoning_is_named_and_nothing_is_corrected(make_estimate, signs, name):
    results = run_gate(map(make_estimate, PATH), PATH * signs)
    assert all(name in fused.fault and not fused.accepted and not fused.calibrated for fused in results[150:])


def test_the_gate_recovers_once_the_sign_is_corrected():
    gate = Gate()
    run_gate(map(make_aligned_estimate, PATH), -PATH, gate)
    results = [
        gate.update(make_aligned_estimate(pose), np.radians(pose), 10 + t) for pose, t in zip(PATH, STAMPS, strict=True)
    ]
    assert results[-1].accepted
    assert not results[-1].fault


def test_arriving_in_a_region_recalibrates_and_is_no_slip():
    measured = PATH.copy()
    measured[100:] += (70, 1)
    regions = ["hall"] * 50 + ["lab"] + ["hall"] * 49 + ["lab"] * 200
    results = run_gate(
        [make_aligned_estimate(pose, region=region) for pose, region in zip(measured, regions, strict=True)], PATH
    )
    assert [fused.region for fused in results] == ["hall"] * 102 + ["lab"] * 198
    assert compute_errors(results, measured)[102:].max() < 1e-9
    assert not get_slips(results)


@pytest.mark.parametrize("reckoned", [None, np.array([np.nan, 0.0])])
def test_without_dead_reckoning_estimates_pass_ungated(reckoned):
    gate = Gate()
    assert not gate.update(COVERED, reckoned, 0.0).calibrated
    measured, held = gate.update(make_aligned_estimate((10, 5)), reckoned, 0.1), gate.update(COVERED, reckoned, 0.2)
    assert measured.accepted
    assert "not gated" in measured.fault
    assert compute_error_deg(held, (10, 5)) < 1e-9
    assert compute_sigma_deg(held) > 5


def test_an_estimate_that_is_not_a_number_never_becomes_the_pose():
    broken = replace(make_aligned_estimate((0, 0)), pan=np.nan)
    results = run_gate(
        [broken, make_aligned_estimate((1, 1)), broken, broken, broken, make_aligned_estimate((1, 1))], np.zeros((6, 2))
    )
    assert [fused.accepted for fused in results] == [False, True, False, False, False, True]
    assert compute_errors(results[1:], np.ones((5, 2))).max() < 1e-9


def test_bad_arguments_are_named():
    with pytest.raises(GazeError, match=r"reckoned must be \(pan, tilt\)"):
        Gate().update(COVERED, np.zeros(3), 0.0)
    with pytest.raises(GazeError, match="stamp"):
        Gate().update(COVERED, np.zeros(2), np.nan)


@pytest.mark.parametrize("fields", [{"max_delay": -1}, {"backlash": np.nan}, {"drift": np.inf}])
def test_an_invalid_configuration_is_refused(fields):
    with pytest.raises(GazeError, match=next(iter(fields))):
        GateConfig(**fields)
