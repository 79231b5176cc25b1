"""Coarse-to-fine patch alignment of a frame to one keyframe. It measures the matches that calibration adjusts."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.matching import align_levels
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.template import Template
from pan_tilt_pose.calibration.rig import Rig

# Priors on the state. The rigid one allows only a rotation; the deformable one also a changed zoom or viewpoint.
RIGID_PRECISIONS = np.array([0.1, 0.1, 0.01, 1e-7, 1e-7, 1e-7, 1e-7, 1e-7]) ** -2
DEFORMABLE_PRECISIONS = np.array([0.1, 0.1, 0.05, 0.05, 0.02, 0.02, 0.04, 0.04]) ** -2


class Alignment(NamedTuple):
    state: Array  # see `matching`
    patch_equations: Array  # (2 N, STATE_SIZE + 1) two whitened rows [a | b] a patch, for a @ (change of state) = b
    patch_matches: Array  # (N, 4) each patch's correlation; the frame's contrast there; x and y as frame fractions
    template: Template


def align_frame(
    frame: Pyramid, template: Template, rig: Rig, seed: Array, precisions: Array = RIGID_PRECISIONS
) -> Alignment | None:
    """Returns None if too few patches match.

    `seed` is an orientation, then optionally a zoom. It must be within about two pixels of the coarsest level.
    `rig` projects into the frame. The template is in the base frame, so the two may have different cameras.
    """
    is_aligned, state, equations, matches = align_levels(frame.levels, template, rig.kernel_rig, seed, precisions)
    return Alignment(state, equations, matches, template) if is_aligned else None
