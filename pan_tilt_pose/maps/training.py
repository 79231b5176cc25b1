"""From a data set to a map."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.zoom_calibration import group_zoom_settings
from pan_tilt_pose.dataset import Dataset, load_dataset
from pan_tilt_pose.dataset.sequence import FrameSequence
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.method import Method

METHODS = ("aligned", "paper")
MIN_FRAME_SIZE = (160, 120)
MAX_ASPECT_RATIO = 5.7  # beyond it, no patch fits in the coarsest level of the reduced image's pyramid


def train(dataset: str | Path | Dataset | FrameSequence, method: str = "aligned") -> PoseMap:
    """Trains a map on a directory, a video, a bag, or a loaded data set."""
    if method not in METHODS:
        raise GazeError(f"unknown method {method!r}; choose {' or '.join(METHODS)}")
    views = dataset if isinstance(dataset, Dataset | FrameSequence) else load_dataset(dataset)
    if isinstance(views, Dataset) and not views.names:
        raise GazeError("the data set has no views")
    height, width = next(views.images()).shape
    if max(width, height) < MIN_FRAME_SIZE[0] or min(width, height) < MIN_FRAME_SIZE[1]:
        raise GazeError(
            f"the frames are {width}x{height}; a map needs at least {MIN_FRAME_SIZE[0]}x{MIN_FRAME_SIZE[1]}"
        )
    if method == "aligned" and (aspect_ratio := max(width, height) / min(width, height)) > MAX_ASPECT_RATIO:
        raise GazeError(
            f"the frames are {width}x{height}, an aspect ratio of {aspect_ratio:.2f}:1; "
            f"a map needs at most {MAX_ASPECT_RATIO}:1, so crop them"
        )
    pose_map = PoseMap(_train_method(views, method), (width, height))
    _check_round_trip(pose_map)
    return pose_map


def _train_method(dataset: Dataset | FrameSequence, method: str) -> Method:
    # These modules import torch, which locating must not load.
    if method == "paper":
        from pan_tilt_pose.methods.paper.training import train_paper

        return train_paper(_require_fixed_zoom_labels(dataset, "the paper method"))
    # With one position, the map needs no odometry.
    if isinstance(dataset, Dataset) and dataset.positions is not None and np.ptp(dataset.positions, axis=0).any():
        from pan_tilt_pose.methods.landmarks.training import train_translation

        return train_translation(_require_fixed_zoom_labels(dataset, "a map with positions"))
    from pan_tilt_pose.methods.aligned.training import train_aligned

    return train_aligned(dataset)


def _require_fixed_zoom_labels(dataset: Dataset | FrameSequence, subject: str) -> Dataset:
    if isinstance(dataset, FrameSequence):
        raise GazeError(f"{subject} needs labels, from poses.csv or a bag's joint states; use the aligned method")
    if dataset.zooms is not None and len(group_zoom_settings(dataset.zooms, dataset.angles)) > 1:
        raise GazeError(f"{subject} needs one zoom setting, not {dataset.zooms.min():g} to {dataset.zooms.max():g}")
    if dataset.positions is not None and not np.ptp(dataset.positions, axis=0).any():
        return replace(dataset, positions=None)
    return dataset


def _check_round_trip(pose_map: PoseMap) -> None:
    """Validates the map as loading does, so that a degenerate calibration fails here and not on the robot."""
    try:
        PoseMap.from_arrays(pose_map.to_arrays(), "the result")
    except GazeError as error:
        raise GazeError(f"training failed: {error}; check the survey's images and labels") from error
