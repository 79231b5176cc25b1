"""From a survey to an `aligned` map."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame
from pan_tilt_pose.calibration.backlash import estimate_backlash_offsets
from pan_tilt_pose.calibration.coverage import compute_label_directions, sample_farthest_points
from pan_tilt_pose.calibration.findings import describe_supplied_lens, describe_survey, describe_zoom
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.survey import KEYFRAME_SPACING, MAX_KEYFRAME_COUNT, calibrate_survey
from pan_tilt_pose.calibration.zoom_calibration import estimate_zoom_curve, group_zoom_settings, select_zoom_views
from pan_tilt_pose.coding import Axis
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.sequence import FrameSequence
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.layers import MAX_LAYER_COUNT, select_layer
from pan_tilt_pose.methods.aligned.method import AlignedMethod
from pan_tilt_pose.methods.aligned.search import locate_frame
from pan_tilt_pose.methods.aligned.survey_layers import sort_into_layers
from pan_tilt_pose.methods.aligned.unlabelled_survey import map_sequence
from pan_tilt_pose.methods.edge_features import build_observation, compute_edge_features, get_pyramid
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.methods.network_training import augment_illumination, build_angle_axes, fit_network

MAX_VIEW_COUNT = 4000  # held in memory at 77 kB each; a larger data set is subsampled evenly
MAX_MEDIAN_LABEL_ERROR = 0.1  # view angles
MAX_MAGNIFICATION_ERROR = 0.005  # of a view that becomes a keyframe
SAMPLES_PER_KEYFRAME, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 150, 2000, 30000  # rendered for the network


def train_aligned(dataset: Dataset | FrameSequence) -> AlignedMethod:
    keyframe_map, findings = map_survey(dataset)
    return AlignedMethod(keyframe_map, train_network(keyframe_map), tuple(findings))


def map_survey(dataset: Dataset | FrameSequence) -> tuple[KeyframeMap, list[str]]:
    """Returns a data set's calibrated keyframes, and a text summary."""
    first = next(dataset.images())
    size, reduced_size = first.shape[::-1], reduce_frame(first).shape[::-1]
    supplied = dataset.camera and dataset.camera.match_image_size(*size).resized(*reduced_size)
    if isinstance(dataset, FrameSequence):
        keyframe_map, findings = map_sequence(dataset, supplied, size[0])
    elif dataset.zooms is not None:
        keyframe_map, findings = _map_zoomed_views(dataset, dataset.zooms, supplied, size[0])
    else:
        keyframe_map, findings = _map_views(dataset, supplied, size[0])
    return keyframe_map, [*findings, *describe_supplied_lens(supplied, keyframe_map.rig, size[0])]


def _map_zoomed_views(
    dataset: Dataset, zooms: Array, supplied: Camera | None, frame_width: int
) -> tuple[KeyframeMap, list[str]]:
    """The views of one setting give the keyframes, and the others give the zoom curve."""
    base, *others = group_zoom_settings(zooms, dataset.angles)
    keyframe_map, findings = _map_views(dataset.select_views(base), supplied, frame_width)
    if not others:
        return keyframe_map, findings
    # Neighbours are chosen by direction, which needs the tilt label's zero only to the nearest quarter revolution.
    level_label = keyframe_map.rig.to_labels(np.zeros(2))[1]
    angles = dataset.angles - (0.0, np.pi / 2 * round(level_label / (np.pi / 2)))
    groups = select_zoom_views([base, *others], angles)
    indices = np.unique(np.concatenate(groups))
    images = dict(zip(indices.tolist(), _read_images(dataset.select_views(indices)), strict=True))
    curve, unmeasured = estimate_zoom_curve(groups, images, angles, zooms, keyframe_map.rig.camera)
    keyframe_map = replace(keyframe_map, rig=replace(keyframe_map.rig, zoom_curve=curve))
    return keyframe_map, [*findings, *describe_zoom(curve, unmeasured)]


def _map_views(dataset: Dataset, supplied: Camera | None, frame_width: int) -> tuple[KeyframeMap, list[str]]:
    if len(dataset.names) > MAX_VIEW_COUNT:
        directions = compute_label_directions(dataset.angles)
        dataset = dataset.select_views(sample_farthest_points(directions, 0.0, MAX_VIEW_COUNT))
    images, labels = _read_images(dataset), dataset.angles
    keyframe_map, errors = _build_keyframe_map(images, labels, supplied)
    _check_label_errors(errors, MAX_MEDIAN_LABEL_ERROR * keyframe_map.rig.view_angle)
    offsets = np.column_stack([estimate_backlash_offsets(labels[:, axis], errors[:, axis]) for axis in range(2)])
    if offsets.any():
        keyframe_map, errors = _build_keyframe_map(images, labels - offsets, supplied)

    rig, backlash = keyframe_map.rig, np.ptp(offsets, axis=0)
    return keyframe_map, list(describe_survey(rig, keyframe_map.orientations, dataset, errors, backlash, frame_width))


def train_network(keyframe_map: KeyframeMap) -> Network:
    """Returns a network whose axes are in the labels' convention. It is a deterministic function of the keyframes."""
    rng, rig, panorama = np.random.default_rng(0), keyframe_map.rig, keyframe_map.panorama
    keyframe_labels = rig.to_labels(keyframe_map.orientations)
    axes = build_angle_axes(keyframe_labels, rig.view_angle)
    labels = _sample_labels(keyframe_labels, axes, rig.view_angle, rng)
    pans, tilts, _ = rig.to_orientations(labels).T
    features = np.empty((len(labels), *panorama.render_thumbnails(np.zeros(1), 0.0)[0].shape), np.float32)
    for tilt in show_progress(np.unique(tilts), "rendering views"):
        thumbnails = panorama.render_thumbnails(pans[tilts == tilt], tilt)
        features[tilts == tilt] = [compute_edge_features(augment_illumination(view, rng)) for view in thumbnails]
    return fit_network(features, labels, axes, rng)


def _sample_labels(centres: Array, axes: Sequence[Axis], view_angle: float, rng: np.random.Generator) -> Array:
    """Returns labels around `centres`, within the axes. Tilts are quantised, since views of one tilt render fast."""
    count = int(np.clip(SAMPLES_PER_KEYFRAME * len(centres), MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT))
    labels = rng.choice(centres, 10 * count) + view_angle * rng.uniform(-0.35, 0.35, (10 * count, 2))
    labels[:, 1] = np.round(labels[:, 1] / axes[1].step * 5) * axes[1].step / 5
    for column, axis in enumerate(axes):
        if not axis.wraps:
            labels = labels[(labels[:, column] >= axis.first) & (labels[:, column] <= axis.means[-1])]
    return labels[:count]


def _read_images(dataset: Dataset) -> list[Array]:
    return [
        reduce_frame(frame).copy() for frame in show_progress(dataset.images(), "reading views", len(dataset.names))
    ]


def _build_keyframe_map(images: Sequence[Array], labels: Array, supplied: Camera | None) -> tuple[KeyframeMap, Array]:
    """Calibrates, then locates every view and adds those that fill a gap or show another appearance.

    Also returns each label minus the measured angles, which is NaN for a view that was not located.
    """
    rig, keyframes = calibrate_survey(images, labels, supplied)
    keyframe_map, errors = KeyframeMap(rig, keyframes), np.full(labels.shape, np.nan)
    keyframes_by_image = {id(keyframe.image): keyframe for keyframe in keyframes}
    for view in show_progress(np.lexsort(labels.T).tolist(), "checking labels"):
        if keyframe := keyframes_by_image.get(id(images[view])):
            errors[view] = wrap_angle(labels[view] - rig.to_labels(keyframe.orientation))
            continue
        observation = build_observation(images[view])
        result = locate_frame(keyframe_map, observation, labels[view, None])
        if result.rejection or result.orientation is None:
            continue
        errors[view] = wrap_angle(labels[view] - rig.to_labels(result.orientation))
        if abs(result.magnification - 1) > MAX_MAGNIFICATION_ERROR:
            continue
        layer = select_layer(keyframe_map, get_pyramid(observation), result.orientation, 1.2 * KEYFRAME_SPACING)
        if layer is not None and layer < MAX_LAYER_COUNT and len(keyframe_map.keyframes) < MAX_KEYFRAME_COUNT:
            keyframe = Keyframe.from_image(images[view], result.orientation, result.covariance, layer)
            keyframe_map = keyframe_map.add_keyframe(keyframe)
    return sort_into_layers(KeyframeMap(rig, keyframe_map.keyframes)), errors  # with no stale search index


def _check_label_errors(errors: Array, tolerance: float) -> None:
    """Views that were not located count only in part, since they may show another time of day."""
    magnitudes = np.linalg.norm(errors, axis=1)
    inlier_count = np.count_nonzero(magnitudes < tolerance)
    min_count = 1 + max(int(np.isfinite(magnitudes).sum()) // 2, (len(errors) - 1) // MAX_LAYER_COUNT)
    if inlier_count < min_count:
        raise GazeError(
            f"only {inlier_count} of {len(errors)} views are within {np.degrees(tolerance):.1f} degrees of their "
            f"labels, and {min_count} are required; check the labels and the lighting"
        )
