"""What a frame's deformation shows of a translation of the base.

A translation t in front of a plane n (its normal over its distance) maps rays by I - t n^T. The part of that which
shifts the view is almost a rotation, and so becomes an error of pan and tilt. Translations are in scene distances.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.deformation import DeformationFit
from pan_tilt_pose.calibration.alignment.matching import ROLL, SHEAR, SHIFT_X, ZOOM
from pan_tilt_pose.calibration.alignment.scoring import MatchScore
from pan_tilt_pose.calibration.rig import Rig

MAX_PARALLAX_ZOOM = 0.04  # a larger change of scale comes from the lens
MAX_CALIBRATED_ZOOM = 0.25  # beyond it a lens's distortion has changed, which would pass for parallax
MAX_APPEARANCE_RESIDUAL = 0.6  # reduced pixels by which a change of appearance displaces the median tile
MAX_HIDDEN_SIGMA = 2e-3  # radians that are allowed for when only a small change of scale shows
MIN_EXACT_FRACTION = 0.55  # with less, the appearance has changed, and the tiles' residuals prove no parallax
MIN_INLIER_FRACTION = 0.94  # with less, a change of scale proves none
RESIDUAL_GAIN = 8.0  # sigma over the tiles' residual: inverse depth varies across a view by a fraction of its mean
# A rolling shutter is only nearly linear. Per unit of skew, it leaves:
SHUTTER_SHIFT, SHUTTER_RESIDUAL = 0.15, 0.03
CALIBRATION_RESIDUAL = 0.15  # that the calibration's error leaves, per unit of `Rig.scale_sigma`
MAX_DISPLACED_FRACTION = 0.4  # of the patches; a moved object covers less
CALIBRATION_SKEW = 0.02  # that the lens model's error leaves, per unit of zoom
SKEW_GAIN = 1.2  # radians of error in pan and tilt per unit of skew that a translation caused
PRINCIPAL_POINT_SIGMA = 1.0  # reduced pixels, from the calibrated point to the one that a zoom or a roll leaves fixed
CENTRE_RESIDUAL = 0.5  # per unit of `compute_centre_sigma`


def compute_centre_sigma(fit: DeformationFit, rig: Rig) -> float:
    """Returns the radians by which zoom and roll may have shifted the view, through the principal point's error."""
    similarity = cmath.rect(1 / fit.magnification, fit.significant_deformation[ROLL])
    return PRINCIPAL_POINT_SIGMA * abs(1 - similarity) / rig.camera.fx


class Parallax(NamedTuple):
    sigma: float = 0.0  # radians: of the error in pan and tilt that a translation may have caused
    translations: Array | None = None  # as `Estimate.base_translations`


def estimate_parallax(fit: DeformationFit, score: MatchScore, rig: Rig) -> Parallax:
    """Beside a zoom, or with most patches displaced, any other deformation is taken for a slanted surface."""
    parallax, (zoom, *anisotropy) = _measure_parallax(fit, score, rig), fit.significant_deformation[ZOOM:]
    if abs(zoom) < MAX_PARALLAX_ZOOM and fit.displaced_fraction < MAX_DISPLACED_FRACTION:
        return parallax
    skew = max(math.hypot(*anisotropy) - CALIBRATION_SKEW * abs(zoom), 0.0)
    return parallax._replace(sigma=max(parallax.sigma, SKEW_GAIN * skew))


def _measure_parallax(fit: DeformationFit, score: MatchScore, rig: Rig) -> Parallax:
    """A change of scale alone is a zoom, and a skew alone is a rolling shutter; together they are a slanted surface.

    Surfaces at several depths fit no linear deformation, and leave residuals that are smooth within each tile.
    """
    zoom, shift_x, shift_y, shear, stretch = fit.significant_deformation[ZOOM:]
    if abs(zoom) > MAX_CALIBRATED_ZOOM or not (zoom or shift_x or shift_y or fit.tile_residual):
        return Parallax()
    zoom, skew = abs(zoom) if abs(zoom) < MAX_PARALLAX_ZOOM else 0.0, math.hypot(shear, stretch)
    centre_sigma = compute_centre_sigma(fit, rig)
    has_shift = math.hypot(shift_x, shift_y) > SHUTTER_SHIFT * skew + 2 * centre_sigma
    residual = fit.tile_residual
    has_residual = residual > (
        SHUTTER_RESIDUAL * skew + CALIBRATION_RESIDUAL * rig.scale_sigma + CENTRE_RESIDUAL * centre_sigma
    )
    if has_residual and not has_shift and score.exact_fraction < MIN_EXACT_FRACTION:
        return Parallax(RESIDUAL_GAIN * residual if residual * rig.camera.fx > MAX_APPEARANCE_RESIDUAL else 0.0)
    if not (has_shift or has_residual or zoom):
        return Parallax()
    shifts, variances = fit.free_state[SHIFT_X:SHEAR], fit.free_variances[SHIFT_X:SHEAR]
    shift_sigma = math.sqrt(shifts @ shifts + variances.sum())
    if not (has_shift or has_residual or skew):
        is_unchanged = score.unoccluded_inlier_fraction >= MIN_INLIER_FRACTION
        return Parallax(min(zoom, shift_sigma, MAX_HIDDEN_SIGMA) if is_unchanged else 0.0)
    sigma = max(shift_sigma * has_shift, RESIDUAL_GAIN * residual * has_residual, min(zoom, skew), zoom)
    return Parallax(sigma, _estimate_translations(fit, rig))


def _estimate_translations(fit: DeformationFit, rig: Rig) -> Array:
    """Returns the (2, 3) translations in the head's base frame that explain the deformation, the likelier first.

    One plane cannot tell t from n. Each is in units of the distance to its plane along the optical axis.
    """
    zoom, shift_x, shift_y, shear, stretch = fit.free_state[ZOOM:].tolist()
    zoom = zoom if abs(zoom) < MAX_PARALLAX_ZOOM else 0.0
    deformation = np.array([(zoom, shear, shift_x), (0, zoom + stretch, shift_y), (0, 0, 0)])
    # With eigenvalues -b.b, 0 and a.a, the symmetric part of t n^T is a a^T - b b^T, for t = a + b and n = a - b.
    values, vectors = np.linalg.eigh(-(deformation + deformation.T) / 2)
    b, _, a = (vectors * np.sqrt(np.abs(values - values[1]))).T
    translations = np.array([(a + b) * (a - b)[2], (a - b) * (a + b)[2]])
    translations = translations[np.argsort(-np.linalg.norm(translations, axis=1))]
    return np.asarray(translations @ rig.compute_rotation(fit.state[:ZOOM]).T)
