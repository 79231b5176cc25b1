from dataclasses import replace

import numpy as np
import pytest
from support.estimates import COVERED, make_aligned_estimate, make_coarse_estimate
from support.views import SMALL_CAMERA

from pan_tilt_pose.stream import StreamGate

ZOOMED = make_aligned_estimate((0, 0), zoom=0.5, camera=SMALL_CAMERA.magnify(2))


def run_gate(estimates, settings):
    gate, results = StreamGate(), []
    for index, (estimate, setting) in enumerate(zip(estimates, settings, strict=True)):
        gate.add_joint_state(index / 30, np.zeros(2))
        if setting is not None:
            gate.add_zoom_state(index / 30, setting)
        results.append(gate.update(estimate, index / 30))
    return results


def test_frames_correct_the_zoom_and_the_reported_setting_carries_it():
    results = run_gate([ZOOMED] * 3 + [COVERED] * 2, [0.4] * 4 + [0.7])
    assert [fused.zoom for fused in results] == pytest.approx([0.5] * 4 + [0.8])
    assert [fused.camera for fused in results] == [ZOOMED.camera] * 4 + [None]


def test_without_a_zoom_joint_the_last_lens_is_held():
    assert [(fused.zoom, fused.camera) for fused in run_gate([ZOOMED, COVERED], [None] * 2)] == [
        (0.5, ZOOMED.camera)
    ] * 2


def test_without_a_zoom_curve_the_setting_passes_through():
    results = run_gate([replace(ZOOMED, zoom=None)] * 2, [0.4, 0.6])
    assert [(fused.zoom, fused.camera) for fused in results] == [(0.4, ZOOMED.camera), (0.6, ZOOMED.camera)]


def test_a_frozen_frame_does_not_hold_back_a_moving_zoom():
    frozen = replace(ZOOMED, belief=make_coarse_estimate((0, 0)).belief)
    assert run_gate([frozen] * 3, [0.5, 0.6, 0.7])[-1].zoom == pytest.approx(0.7)
