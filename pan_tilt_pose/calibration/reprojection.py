"""The projection of one view's points into another, and its Jacobians."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.rig import Rig


class PointMatches(NamedTuple):
    """Points seen in two reduced images."""

    source_views: Array  # (N,) index of the view in which each was detected
    target_views: Array  # (N,) index of the view in which it was matched
    depth_cells: Array  # (N,) index into the source's depth grid
    source_pixels: Array  # (N, 2)
    target_pixels: Array  # (N, 2)
    whitening: Array  # (N, 2, 2) converts an error of `target_pixels` to standard deviations

    @classmethod
    def concatenate(cls, parts: Sequence["PointMatches"]) -> "PointMatches":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Reprojection(NamedTuple):
    """Whitened residuals, measured minus predicted and NaN without a prediction, and the prediction's Jacobians."""

    residuals: Array  # (N, 2)
    by_mount: Array  # (N, 2, 4): lens offset, yaw
    by_intrinsics: Array  # (N, 2, len(camera.intrinsics))
    by_source: Array  # (N, 2, 4): the source's orientation, then its inverse depth
    by_target: Array  # (N, 2, 3): the target's orientation


def reproject_matches(rig: Rig, orientations: Array, inverse_depths: Array, matches: PointMatches) -> Reprojection:
    """`orientations` is (K, 3) and `inverse_depths` is (K,), by view."""
    camera, offset = rig.camera, np.array(rig.lens_offset)
    rotations = np.array([rig.compute_rotation(orientation) for orientation in orientations])
    source, target = rotations[matches.source_views], rotations[matches.target_views]
    rays, inverse_depth = camera.compute_unit_rays(matches.source_pixels), inverse_depths[matches.source_views, None]
    # Points are scaled by their inverse depth, so that those at infinity stay finite.
    in_base = np.einsum("nij,nj->ni", source, rays + inverse_depth * offset)
    in_target = np.einsum("nji,nj->ni", target, in_base) - inverse_depth * offset
    residuals = np.einsum("nij,nj->ni", matches.whitening, matches.target_pixels - camera.project_points(in_target))

    by_point = matches.whitening @ camera.compute_point_jacobian(in_target)
    by_base_point = by_point @ target.transpose(0, 2, 1)
    by_ray = by_base_point @ source
    by_rotation = np.cross(in_base[:, None], by_base_point)  # of the source about the base's axes

    # The intrinsics move the prediction directly, and also through the source pixel's ray.
    by_intrinsics = matches.whitening @ camera.compute_intrinsics_jacobian(in_target)
    by_intrinsics -= by_ray @ camera.compute_ray_jacobian(rays) @ camera.compute_intrinsics_jacobian(rays)

    axes = _compute_joint_axes(orientations, rotations)
    by_source, by_target = by_rotation @ axes[matches.source_views], -by_rotation @ axes[matches.target_views]
    by_offset = by_ray - by_point
    by_mount = np.dstack([inverse_depth[..., None] * by_offset, by_source[..., 3] + by_target[..., 3]])
    by_source[..., 3] = by_offset @ offset
    return Reprojection(residuals, by_mount, by_intrinsics, by_source, by_target[..., :3])


def _compute_joint_axes(orientations: Array, rotations: Array) -> Array:
    """Returns (K, 3, 4): as columns, the axes of pan, tilt, roll and the mount's yaw in the base frame."""
    angles, zero = orientations[:, :2].T, np.zeros(len(orientations))
    (sp, st), (cp, ct) = np.sin(angles), np.cos(angles)
    return np.array([[zero, zero, zero + 1], [sp, -cp, zero], rotations[:, :, 2].T, [-cp * st, -sp * st, ct]]).T
