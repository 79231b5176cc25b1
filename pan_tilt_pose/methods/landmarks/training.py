"""From views labelled with positions to a `translation` map."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame
from pan_tilt_pose.calibration.coverage import compute_label_directions
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.calibration.survey import MAX_TILT, MIN_TILT_OFFSET, calibrate_survey
from pan_tilt_pose.coding import Axis
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.methods.edge_features import compute_edge_features
from pan_tilt_pose.methods.landmarks.corners import detect_corners
from pan_tilt_pose.methods.landmarks.landmark_map import (
    METRES_PER_VIEW,
    MIN_INLIER_COUNT,
    OVERLAP_DISTANCE,
    LandmarkMap,
    compute_view_distances,
)
from pan_tilt_pose.methods.landmarks.method import LandmarkMethod
from pan_tilt_pose.methods.landmarks.triangulation import (
    LABEL_SIGMAS,
    MIN_MEASUREMENT_COUNT,
    Triangulation,
    triangulate_corners,
)
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.methods.network_training import MAX_UNIT_COUNT, augment_illumination, build_angle_axes, fit_network
from pan_tilt_pose.methods.panorama import Panorama

MAX_VIEW_COUNT = 8000  # held in memory at about 100 kB each
STATION_RADIUS = 0.03  # metres: views this close together were taken from one position
MIN_BASELINE = 0.1  # metres to a view that shows parallax
NEIGHBOUR_COUNT = 6  # views that each is triangulated with
POSITION_STEP = 0.2  # metres between output units; resection gives the rest
PARALLAX_AMPLITUDE = 0.08  # half the stations' spacing over the scene's distance, typically
MAX_SAMPLE_COUNT, MAX_SAMPLES_PER_VIEW = 30000, 60  # rendered for the network
CONVENTION_HINT = "x_m and y_m must be in metres, and pan the heading from +x, positive towards +y"


def train_translation(dataset: Dataset) -> LandmarkMethod:
    if (count := len(dataset.names)) > MAX_VIEW_COUNT:
        raise GazeError(f"{count} views exceed the limit of {MAX_VIEW_COUNT} with positions; use regions")
    labels = np.hstack([dataset.angles, np.asarray(dataset.positions)])
    images = [reduce_frame(frame).copy() for frame in show_progress(dataset.images(), "reading views", count)]
    stations = _group_stations(labels[:, 2:])
    landmark_map = _select_landmark_map(images, labels, _calibrate_station(dataset, images, max(stations, key=len)))
    network = _train_network(images, labels, stations, landmark_map.rig)
    return LandmarkMethod(landmark_map, network, _describe_survey(landmark_map, labels, len(stations)))


def _group_stations(positions: Array) -> list[Array]:
    """Returns the indices of the views taken from each position."""
    stations, tree, is_assigned = [], KDTree(positions), np.zeros(len(positions), bool)
    for view, position in enumerate(positions):
        if not is_assigned[view]:
            views = np.array(tree.query_ball_point(position, STATION_RADIUS, return_sorted=True))
            stations.append(views[~is_assigned[views]])
            is_assigned[views] = True
    return stations


def _calibrate_station(dataset: Dataset, images: Sequence[Array], station: Array) -> list[Rig]:
    """Returns the rig of one station's views, which differ only by a rotation, or else those of the supplied lens.

    In the latter, the level tilt label is zero, or the median one, as on a 0-180 degree servo.
    """
    frame_size, reduced_size = next(dataset.images()).shape[::-1], images[0].shape[::-1]
    supplied = dataset.camera and dataset.camera.match_image_size(*frame_size).resized(*reduced_size)
    directions = compute_label_directions(dataset.angles[station])
    angles = np.arccos((directions @ directions.T).clip(-1, 1))
    if supplied and not ((angles > 0.1 * supplied.fov[0]) & (angles < 0.6 * supplied.fov[0])).any():
        median = float(np.median(dataset.angles[:, 1]))
        level_labels = [0.0] * (abs(median) <= MAX_TILT) + [median] * (abs(median) >= MIN_TILT_OFFSET)
        return [Rig(supplied, tilt_zero=-label) for label in level_labels]
    if angles.max() < LABEL_SIGMAS[0]:
        raise GazeError("the lens is unknown: add a camera.yaml, or take several overlapping headings at one position")
    rig, _ = calibrate_survey([images[view] for view in station], dataset.angles[station], supplied)
    if rig.label_gains[0] < 0:
        raise GazeError(f"the pan labels increase as the camera rotates right; {CONVENTION_HINT}")
    return [rig]


def _select_landmark_map(images: Sequence[Array], labels: Array, rigs: Sequence[Rig]) -> LandmarkMap:
    """Returns the map with most landmarks. A rig with a wrong tilt may triangulate too, but gives fewer."""
    maps, errors = [], []
    for rig in rigs:
        states = np.hstack([rig.to_orientations(labels[:, :2])[:, :2], labels[:, 2:]])
        try:
            maps.append(_map_landmarks(images, states, rig))
        except GazeError as error:
            errors.append(error)
    if not maps:
        raise errors[0]
    return max(maps, key=lambda each: len(each.rays))


def _map_landmarks(images: Sequence[Array], states: Array, rig: Rig) -> LandmarkMap:
    """Triangulates every view with its neighbours, and keeps those with MIN_INLIER_COUNT landmarks as keyframes."""
    corners = [detect_corners(image, rig.camera) for image in show_progress(images, "detecting corners")]
    keyframes: list[tuple[Array, Triangulation]] = []
    candidate_count = 0
    for view, state in enumerate(show_progress(states, "triangulating")):
        others = _find_neighbours(states, state, rig)
        if len(others) >= MIN_MEASUREMENT_COUNT and len(corners[view].points) >= 2 * MIN_INLIER_COUNT:
            candidate_count += 1
            result = triangulate_corners(corners[view], state, [corners[n] for n in others], states[others], rig)
            if len(result.descriptors) >= MIN_INLIER_COUNT and len(result.corrections):
                keyframes.append((state, result))
    if not candidate_count:
        raise GazeError(
            f"no textured view has {MIN_MEASUREMENT_COUNT} overlapping neighbours at a baseline of {MIN_BASELINE} to "
            f"{OVERLAP_DISTANCE * METRES_PER_VIEW} m; survey a grid of about 0.2 m, with positions in metres"
        )
    # The correction common to all of a view's neighbours is the error of its own label.
    corrections = np.vstack([np.zeros(4), *(result.corrections for _, result in keyframes)])
    sigmas = np.sqrt(np.mean(corrections**2, axis=0) / 2)
    if 2 * len(keyframes) < candidate_count or (sigmas > 2 * LABEL_SIGMAS).any():
        raise GazeError(
            f"the views contradict their labels: {len(keyframes)} of {candidate_count} triangulate (half must), with "
            f"label errors of {(sigmas / LABEL_SIGMAS).max():.1f} sigma (the limit is 2); {CONVENTION_HINT}"
        )
    corrected = [state - result.corrections.sum(axis=0) / (len(result.corrections) + 1) for state, result in keyframes]
    rays = [np.column_stack([result.landmarks.directions, result.landmarks.inverse_depths]) for _, result in keyframes]
    descriptors, starts = np.vstack([result.descriptors for _, result in keyframes]), np.cumsum([0, *map(len, rays)])
    return LandmarkMap(rig, np.array(corrected), starts, np.vstack(rays).astype(np.float32), descriptors, sigmas)


def _find_neighbours(states: Array, state: Array, rig: Rig) -> Array:
    """Returns the indices of the nearest overlapping views that have a baseline of MIN_BASELINE."""
    distances = compute_view_distances(states, state, rig)
    distances[np.linalg.norm(states[:, 2:] - state[2:], axis=1) < MIN_BASELINE] = math.inf
    nearest = np.argsort(distances)[:NEIGHBOUR_COUNT]
    return np.asarray(nearest[distances[nearest] < OVERLAP_DISTANCE])


def _train_network(images: Sequence[Array], labels: Array, stations: Sequence[Array], rig: Rig) -> Network:
    """Trains on views slightly rotated from the real ones, rendered from each station's panorama."""
    rng, features, targets = np.random.default_rng(0), [], []
    samples_per_view = min(MAX_SAMPLES_PER_VIEW, MAX_SAMPLE_COUNT // len(labels))
    orientations = rig.to_orientations(labels[:, :2])
    for station in show_progress(stations, "rendering views"):
        panorama = Panorama([Keyframe.from_image(images[n], orientations[n], np.zeros((2, 2))) for n in station], rig)
        for view in station.repeat(math.ceil(samples_per_view / 4)):
            samples = np.tile(labels[view], (4, 1))  # views of one tilt render fast
            samples[:, 0] += rig.view_angle * rng.uniform(-0.3, 0.3, 4)
            samples[:, 1] += rig.view_angle * rng.uniform(-0.1, 0.1)
            pans, tilts, _ = rig.to_orientations(samples[:, :2]).T
            for thumbnail in panorama.render_thumbnails(pans, tilts[0]):
                features.append(compute_edge_features(augment_illumination(_augment_parallax(thumbnail, rng), rng)))
            targets.append(samples)
    axes = (*build_angle_axes(labels[:, :2], rig.view_angle), *map(_build_position_axis, "xy", labels[:, 2:].T))
    return fit_network(np.array(features), np.vstack(targets), axes, rng)


def _augment_parallax(view: Array, rng: np.random.Generator) -> Array:
    """Approximates a view from between the stations by a random zoom, stretch, shear and shift."""
    warp, centre = np.eye(2, 3), np.array(view.shape[::-1]) / 2
    zoom, stretch, shear, shift = PARALLAX_AMPLITUDE * rng.uniform(-1, 1, 4)
    warp[:, :2] += [[zoom + stretch / 2, shear / 2], [0, zoom]]
    warp[:, 2] = centre - warp[:, :2] @ centre + (shift * centre[0], 0)
    return cv2.warpAffine(view, warp, view.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def _build_position_axis(name: str, labels: Array) -> Axis:
    step = max(POSITION_STEP, np.ptp(labels) / MAX_UNIT_COUNT)
    return Axis.from_interval(name, labels.min() - step, labels.max() + step, step, step)


def _describe_survey(landmark_map: LandmarkMap, labels: Array, station_count: int) -> tuple[str, ...]:
    (min_x, min_y), (max_x, max_y) = labels[:, 2:].min(axis=0), labels[:, 2:].max(axis=0)
    keyframe_count, sigmas = len(landmark_map.states), landmark_map.state_sigmas
    return (
        f"Survey: {len(labels)} views from {station_count} positions; "
        f"x {min_x:.2f} to {max_x:.2f} m and y {min_y:.2f} to {max_y:.2f} m.",
        f"Landmarks: {len(landmark_map.rays)} in {keyframe_count} keyframes; "
        f"{len(labels) - keyframe_count} views had too little detail or overlap.",
        "Lens: {:.1f} by {:.1f} degrees.".format(*np.degrees(landmark_map.rig.camera.fov)),
        f"Labels: they scatter by {math.degrees(sigmas[0]):.2f} degrees in heading "
        f"and {100 * math.hypot(*sigmas[2:]):.1f} cm in position.",
    )
