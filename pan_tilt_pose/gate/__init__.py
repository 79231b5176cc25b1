"""The consistency gate: estimates that agree with dead reckoning correct it, and the rest are discarded."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.gate.config import MAX_ALIGNED_RESIDUAL, UNOBSERVED_SPEED
from pan_tilt_pose.gate.config import GateConfig as GateConfig
from pan_tilt_pose.gate.consistency import Innovation, Measurement, Reckoning
from pan_tilt_pose.gate.freeze import FreezeDetector
from pan_tilt_pose.gate.fusion import apply_kalman_update, get_correlation_lengths, select_mode
from pan_tilt_pose.gate.notices import NoticeMonitor
from pan_tilt_pose.gate.parallax import ParallaxMonitor, admit_parallax
from pan_tilt_pose.gate.scale import ScaleEstimator
from pan_tilt_pose.gate.series import ALIGNED_LENGTH, Series
from pan_tilt_pose.pose import Estimate, Fused, Pose, Rejection, subtract_poses

MAX_COARSE_RESIDUAL = 2.5  # sigmas by which a network estimate may differ from the prediction; it is heavy-tailed
MIN_OVERRIDE_RESIDUAL = 1.5  # sigmas of one network estimate by which a series must differ to override the track
MIN_ALIASING_DISTANCE = 0.25  # radians; a smaller residual at the edge of the map may be a slip
CREEP_PERIOD = 1.0  # seconds over which small corrections are summed into a slip
UNKNOWN_SIGMA = math.pi  # radians, and metres, of a pose that is not registered to the map


class Gate:
    """Tracks the pose in the map: dead reckoning predicts it, and consistent estimates correct it."""

    def __init__(self, config: GateConfig | None = None) -> None:
        self.config = config or GateConfig()
        self.reset()

    def reset(self) -> None:
        """Discards all state, as at an unknown start."""
        self._track: Measurement | None = None  # the pose at the last frame that was used
        self._is_confirmed = False  # a consistent series has agreed with the track
        self._checkpoint: Measurement | None = None  # the track up to CREEP_PERIOD ago
        self._max_motion: Array | float = 0.0  # reckoned, since the track's frame
        self._outlier_count = 0  # consecutive frames that disagreed with the prediction
        self._series = Series(self.config, refined=True)
        self._scale = ScaleEstimator(self.config)
        self._parallax, self._notices = ParallaxMonitor(), NoticeMonitor()
        self.freeze_detector = FreezeDetector(self.config)
        self._last_accepted: tuple[Estimate, float] | None = None  # an estimate and its stamp
        self._pan_centre = 0.0  # results lie within pi of it, as the map's do
        self._stamp = -math.inf

    def update(self, estimate: Estimate, reckoned: Array | None, stamp: float) -> Fused:
        """Gates one frame. `reckoned` is pan and tilt at its exposure, or None if there is no dead reckoning.

        With a map that has positions it is the odometry's yaw plus pan, tilt, and the odometry's x and y.
        """
        return self.fuse_estimate(estimate, _make_reckoning(reckoned, stamp), stamp)

    def fuse_estimate(self, estimate: Estimate, reckoning: Reckoning | None, stamp: float) -> Fused:
        """`update`, for dead reckoning whose timing is uncertain."""
        # 1. Reject what the map or the camera cannot support.
        estimate = self._screen_estimate(estimate, stamp)
        if reckoning is None or (estimate.position is not None and not reckoning.has_position):
            return self._pass_ungated(estimate, stamp)
        estimate = self._screen_aliasing(self.freeze_detector.screen_estimate(estimate, reckoning), reckoning)
        if estimate.rejection and not (estimate.ambiguous and self._track):
            return self.coast(reckoning, estimate.rejection, estimate.reason)
        if reckoning.has_position and estimate.position is None:
            raise GazeError("reckoned has x and y, but the map has no positions")

        # 2. Check the latest estimates against each other, independently of the track.
        measured = Measurement.from_estimate(estimate, reckoning)
        correlation_lengths = get_correlation_lengths(estimate)
        consensus = self._update_series(measured, correlation_lengths) if estimate.accepted else None
        if self._scale.reversal_remedy or self._track is None or measured.region != self._track.region:
            return self._restart_track(measured, consensus)

        # 3. Predict the pose and test the estimate against it. The prediction selects among the network's modes.
        predicted = self._predict_measurement(self._track, reckoning)
        if estimate.ambiguous and correlation_lengths is not None and estimate.belief is not None:
            measured = select_mode(estimate.belief, predicted)
        innovation = Innovation.from_measurements(self._track, measured, self.config)
        max_residual = MAX_ALIGNED_RESIDUAL if correlation_lengths is None else MAX_COARSE_RESIDUAL
        self._outlier_count = 0 if innovation.normalize_residual() < max_residual else self._outlier_count + 1

        # 4. A consistent series that contradicts the track is a slip; a single estimate that does is an outlier.
        if consensus and self._overrides_track(consensus, self._track):
            return self._recover_from_slip(consensus, self._track, predicted)
        self._is_confirmed |= consensus is not None
        if self._outlier_count:
            reason = estimate.reason or Rejection.INCONSISTENT.format_reason(_format_residual(innovation.residual))
            return self.coast(reckoning, estimate.rejection or Rejection.INCONSISTENT, reason)

        # 5. Correct the track.
        if correlation_lengths is None:
            return self._follow_aligned_frame(measured) if self._is_confirmed else self._set_track(measured)
        independence = min(1.0, float(np.linalg.norm(innovation.motion / correlation_lengths)))
        return self._set_track(apply_kalman_update(predicted, measured, independence))

    def coast(self, reckoning: Reckoning, rejection: Rejection, reason: str = "") -> Fused:
        """The pose by dead reckoning alone, from the last frame that was used."""
        if self._track is None or self._track.has_position != reckoning.has_position:
            unknown = Measurement(reckoning.mean, UNKNOWN_SIGMA**2 * np.eye(len(reckoning.mean)), reckoning, "")
            return replace(self._make_result(unknown, rejection, reason), pan=float(unknown.mean[0]), calibrated=False)
        motion, timing_variance = self._track.compute_motion(reckoning)
        self._max_motion = np.maximum(self._max_motion, np.abs(motion))
        predicted = self._predict_measurement(self._track, reckoning)
        backlash = np.minimum(self._max_motion, self.config.get_tolerances(reckoning.has_position)) / 2
        covariance = predicted.covariance + np.diag(timing_variance + backlash**2)
        return self._make_result(replace(predicted, covariance=covariance), rejection, reason)

    def predict_pose(self, reckoned: Array | None, stamp: float) -> Pose | None:
        """The pose that a frame should show, if that is known. The arguments are as in `update`. Changes nothing."""
        reckoning = _make_reckoning(reckoned, stamp)
        if self._track is None or reckoning is None or reckoning.has_position != self._track.has_position:
            return None
        return self._make_pose(self._predict_measurement(self._track, reckoning))

    def compute_innovation(self, estimate: Estimate, reckoning: Reckoning) -> Innovation | None:
        """An estimate against the track, if there is one. Changes nothing."""
        measured = Measurement.from_estimate(estimate, reckoning)
        return Innovation.from_measurements(self._track, measured, self.config) if self._track else None

    def _screen_estimate(self, estimate: Estimate, stamp: float) -> Estimate:
        if not math.isfinite(stamp):
            raise GazeError(f"stamp must be a finite number of seconds, but is {stamp}")
        if stamp < self._stamp - MAX_BACKWARD_TIME_STEP:
            self.reset()
        self._stamp = stamp
        estimate = admit_parallax(estimate)
        if estimate.is_usable and not estimate.is_finite:
            estimate = estimate.reject(Rejection.NOT_FINITE)
        estimate = self._parallax.screen_estimate(estimate)
        if estimate.accepted:
            self._notices.add_estimate(estimate)
            self._last_accepted = estimate, stamp
            if abs(excess := estimate.pan - self._pan_centre) > math.pi:  # as with labels from 0 to 360 degrees
                self._pan_centre += math.pi * math.trunc(excess / math.pi)
        return estimate

    def _screen_aliasing(self, estimate: Estimate, reckoning: Reckoning) -> Estimate:
        """Rejects a distant match while the head is outside the map: it is a similar scene, not a slip."""
        if not ((track := self._track) and self._is_confirmed and estimate.is_usable and estimate.belief):
            return estimate
        angles = estimate.pose.angles
        # If the view is where it was, then it is the joint values that jumped.
        if (
            estimate.region != track.region
            or math.hypot(*subtract_poses(angles, track.mean[:2])) < MIN_ALIASING_DISTANCE
        ):
            return estimate
        predicted = self._predict_measurement(track, reckoning).mean[:2]
        centres = np.array([axis.means.mean() for axis in estimate.belief.axes[:2]])
        half_ranges = [axis.step * axis.count / 2 for axis in estimate.belief.axes[:2]]
        is_outside = (np.abs(subtract_poses(predicted, centres)) > half_ranges).any()
        if is_outside and math.hypot(*subtract_poses(angles, predicted)) > MIN_ALIASING_DISTANCE:
            return estimate.reject(Rejection.ALIASED_VIEW, "it matches the map while dead reckoning is outside it")
        return estimate

    def _update_series(self, measured: Measurement, correlation_lengths: Array | None) -> Measurement | None:
        """Returns the series' consensus, if this measurement completes one."""
        if self._series.refined != (correlation_lengths is None):
            self._series = Series(self.config, refined=correlation_lengths is None)
        self._scale.add_measurement(measured)
        return self._series.find_consensus() if self._series.add_measurement(measured, correlation_lengths) else None

    def _restart_track(self, measured: Measurement, consensus: Measurement | None) -> Fused:
        """For a measurement that cannot be compared with the track."""
        if remedy := self._scale.reversal_remedy:
            self._track, reason = None, Rejection.REVERSED_JOINT.format_reason(remedy)
            return self.coast(measured.reckoning, Rejection.REVERSED_JOINT, reason)
        if self._track is None:
            self._is_confirmed = False
            return self._set_track(measured)
        if consensus:
            return self._set_track(consensus)
        reason = Rejection.ENTERING_REGION.format_reason(measured.region)
        return self.coast(measured.reckoning, Rejection.ENTERING_REGION, reason)

    def _predict_measurement(self, track: Measurement, reckoning: Reckoning) -> Measurement:
        motion, duration = track.compute_motion(reckoning)[0], reckoning.stamp - track.reckoning.stamp
        growth = self.config.compute_variance(np.maximum(self._max_motion, abs(motion)), duration, track.has_position)
        if self._series.refined:
            motion[:2] *= 1 + self._scale.scale_errors
        covariance = track.covariance + np.diag(growth)
        return Measurement(track.mean + motion, covariance, reckoning, track.region, track.bias_sigma)

    def _overrides_track(self, consensus: Measurement, track: Measurement) -> bool:
        if self._series.refined:
            return self._outlier_count >= ALIGNED_LENGTH
        return Innovation.from_measurements(track, consensus, self.config).normalize_residual() > MIN_OVERRIDE_RESIDUAL

    def _recover_from_slip(self, consensus: Measurement, track: Measurement, predicted: Measurement) -> Fused:
        """Restarts from the series. Nothing slipped if the track was never confirmed, or only a position jumped."""
        residual = Innovation.from_measurements(track, consensus, self.config).angular.normalize_residual()
        has_slipped, self._is_confirmed = self._is_confirmed and residual > MIN_OVERRIDE_RESIDUAL, True
        if not self._series.refined:
            self._series.clear()
        slip = subtract_poses(consensus.mean, predicted.mean)[:2] if has_slipped else None
        return replace(self._set_track(consensus), slip=slip)

    def _follow_aligned_frame(self, measured: Measurement) -> Fused:
        """Takes the frame as it is. Steps lost a few at a time are summed into a slip."""
        checkpoint, fused = self._checkpoint or measured, self._set_track(measured)
        creep = Innovation.from_measurements(checkpoint, measured, self.config).angular
        if creep.normalize_residual(tolerance_factor=2) > MAX_ALIGNED_RESIDUAL:
            return replace(fused, slip=creep.residual)
        if measured.reckoning.stamp - checkpoint.reckoning.stamp < CREEP_PERIOD:
            self._checkpoint = checkpoint
        return fused

    def _set_track(self, measured: Measurement) -> Fused:
        self._track = self._checkpoint = measured
        self._max_motion = 0.0
        return self._make_result(measured)

    def _pass_ungated(self, estimate: Estimate, stamp: float) -> Fused:
        """Without dead reckoning, the result is the last accepted estimate."""
        last, last_stamp = self._last_accepted or (estimate, -math.inf)
        held = Measurement.from_estimate(last, Reckoning.from_pose(stamp, last.pose))
        sigma = min(UNKNOWN_SIGMA, UNOBSERVED_SPEED * abs(stamp - last_stamp))
        held = replace(held, covariance=held.covariance + sigma**2 * np.eye(len(held.mean)))
        fault = f"no {'odometry' if held.has_position else 'joint states'}: estimates are not gated"
        fused = self._make_result(held, estimate.rejection, estimate.reason)
        return replace(fused, calibrated=self._last_accepted is not None, fault=fault)

    def _make_result(self, measured: Measurement, rejection: Rejection | None = None, reason: str = "") -> Fused:
        pose, remedy = self._make_pose(measured), self._scale.reversal_remedy
        fault = remedy and Rejection.REVERSED_JOINT.format_reason(remedy)
        # A mobile robot is expected to stop slightly off each region of an atlas.
        base_fault, base_notice = (
            ("", self._parallax.description) if measured.region else (self._parallax.description, "")
        )
        return Fused(
            accepted=rejection is None,
            reason=reason or (rejection.label if rejection else ""),
            rejection=rejection,
            pan=pose.pan,
            tilt=pose.tilt,
            covariance=measured.covariance[:2, :2],
            calibrated=True,
            offset=subtract_poses(measured.mean, measured.reckoning.mean)[:2],
            inconsistency=self._series.inconsistency,
            fault=fault or self.freeze_detector.fault or self._scale.stall_fault or base_fault,
            notice=base_notice or self._notices.notice,
            base_translation=self._parallax.translation,
            region=measured.region,
            position=pose.position,
            position_covariance=measured.covariance[2:, 2:] if measured.has_position else None,
        )

    def _make_pose(self, measured: Measurement) -> Pose:
        pan, tilt = measured.mean[:2].tolist()
        if abs(pan - self._pan_centre) > math.pi:
            pan = self._pan_centre + wrap_angle(pan - self._pan_centre)
        return Pose(pan, tilt, measured.mean[2:] if measured.has_position else None)


def _make_reckoning(reckoned: Array | None, stamp: float) -> Reckoning | None:
    """Dead reckoning whose timing is exact. Values that are not finite count as missing."""
    if reckoned is None:
        return None
    reckoning = Reckoning.from_pose(stamp, Pose.from_vector(reckoned, "reckoned"))
    return reckoning if np.isfinite(reckoning.candidates).all() else None


def _format_residual(residual: Array) -> str:
    angle, distance = math.degrees(math.hypot(*residual[:2])), math.hypot(*residual[2:])
    return f"by {angle:.1f} degrees" + (f" and {distance:.2f} m" if distance else "")
