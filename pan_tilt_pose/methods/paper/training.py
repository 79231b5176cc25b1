"""Trains the 1994 network: summed squared error plus weight decay, by conjugate gradients."""

import math
from dataclasses import replace

import numpy as np
import torch

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from pan_tilt_pose.coding import AXIS_NAMES, Axis
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.methods.paper import features
from pan_tilt_pose.methods.paper.conjugate_gradients import minimise_cost
from pan_tilt_pose.methods.paper.method import (
    MAX_TOTAL_VARIATION,
    MIN_EDGE_DENSITY,
    PaperMethod,
    compute_total_variation,
)
from pan_tilt_pose.pose import subtract_poses

HIDDEN_UNIT_COUNT = 50
UNIT_COUNTS = (41, 18, 18, 18)  # pan, tilt, x, y
MARGIN_UNITS = 2  # units beyond each end of the labels, so that a Gaussian there is not truncated
WEIGHT_DECAY = 1e-5
UPDATE_COUNT = 4000  # the first half without every seventh pose, on which the error is then measured
MIN_POSE_COUNT = 14
MIN_SPAN = 0.02  # radians or metres: the extent given to a coordinate whose labels are constant


def train_paper(dataset: Dataset) -> PaperMethod:
    frames = show_progress(dataset.images(), "finding edges", len(dataset.names))
    statistics = np.array([features.compute_edge_statistics(features.resize_frame(frame)) for frame in frames])
    has_edges = statistics[:, 0] >= MIN_EDGE_DENSITY
    poses = dataset.angles if dataset.positions is None else np.hstack([dataset.angles, dataset.positions])
    statistics, poses = statistics[has_edges], poses[has_edges]
    is_held_out = _select_held_out(poses)
    means, deviations = statistics.mean(axis=0), np.maximum(statistics.std(axis=0), 1e-4)
    inputs, axes = (statistics - means) / deviations, _build_axes(poses)

    initial_weights = 0.1 * torch.randn(sum(_get_layer_sizes(axes)), generator=torch.Generator().manual_seed(0))
    validation_weights = _fit_weights(initial_weights, inputs[~is_held_out], poses[~is_held_out], axes)
    sigmas = _estimate_sigmas(_build_network(validation_weights, axes), inputs[is_held_out], poses[is_held_out])
    network = _build_network(_fit_weights(validation_weights, inputs, poses, axes), axes)

    errors = subtract_poses(np.array([network.compute_belief(view).compute_moments()[0] for view in inputs]), poses)
    scaled = network.hidden_weights / deviations  # the first layer absorbs the standardisation
    network = replace(network, hidden_weights=scaled, hidden_biases=network.hidden_biases - scaled @ means)
    return PaperMethod(network, means, deviations, sigmas, float(np.linalg.norm(errors[:, :2], axis=1).mean()))


def _select_held_out(poses: Array) -> Array:
    """Returns a mask of the views at one seventh of the poses. Views of the same pose stay together."""
    distinct, indices = np.unique(poses.round(3), axis=0, return_inverse=True)
    if len(distinct) < MIN_POSE_COUNT:
        raise GazeError(
            f"the paper method needs views with edges at {MIN_POSE_COUNT} poses or more, not {len(distinct)}"
        )
    return np.asarray(np.random.default_rng(0).permutation(len(distinct))[indices.ravel()] % 7 == 0)


def _build_axes(poses: Array) -> tuple[Axis, ...]:
    """Returns output arrays that span the labels, with Gaussians one unit wide."""
    axes = []
    for name, count, labels in zip(AXIS_NAMES, UNIT_COUNTS, poses.T, strict=False):
        low, high = labels.min(), labels.max()
        step = float(max(high - low, MIN_SPAN)) / (count - 1 - 2 * MARGIN_UNITS)
        if name == "pan" and step * count >= math.tau:
            axes.append(Axis.from_revolution(name, math.tau / count, math.tau / count))
        else:
            axes.append(Axis(name, float(low + high - (count - 1) * step) / 2, step, count, step))
    return tuple(axes)


def _fit_weights(weights: torch.Tensor, inputs: Array, poses: Array, axes: tuple[Axis, ...]) -> torch.Tensor:
    views, counts = torch.from_numpy(inputs), [axis.count for axis in axes]
    targets = torch.from_numpy(
        np.hstack([axis.encode_values(v) for axis, v in zip(axes, poses.T, strict=True)])
    ).float()

    def compute_cost(weights: torch.Tensor) -> torch.Tensor:
        hidden_weights, hidden_biases, output_weights, output_biases = _split_layers(weights, axes)
        hidden = torch.addmm(hidden_biases, views, hidden_weights.T).sigmoid()
        logits = torch.addmm(output_biases, hidden, output_weights.T)
        outputs = torch.cat([array.softmax(dim=1) for array in logits.split(counts, dim=1)], dim=1)
        return (outputs - targets).square().sum() + WEIGHT_DECAY * weights.square().sum()

    return minimise_cost(compute_cost, weights, UPDATE_COUNT // 2)


def _estimate_sigmas(network: Network, inputs: Array, poses: Array) -> Array:
    """Returns each axis's RMS error over the views that would be accepted, or over all if few would be."""
    beliefs = [network.compute_belief(view) for view in inputs]
    means = np.array([belief.compute_moments()[0] for belief in beliefs])
    accepted = np.array(
        [
            compute_total_variation(belief, mean) <= MAX_TOTAL_VARIATION
            for belief, mean in zip(beliefs, means, strict=True)
        ]
    )
    errors = subtract_poses(means, poses)[accepted if accepted.sum() >= 5 else slice(None)]
    return np.maximum(np.sqrt(np.mean(errors**2, axis=0)), [0.1 * axis.step for axis in network.axes])


def _get_layer_sizes(axes: tuple[Axis, ...]) -> list[int]:
    outputs = sum(axis.count for axis in axes)
    return [HIDDEN_UNIT_COUNT * len(features.FEATURE_NAMES), HIDDEN_UNIT_COUNT, outputs * HIDDEN_UNIT_COUNT, outputs]


def _split_layers(weights: torch.Tensor, axes: tuple[Axis, ...]) -> tuple[torch.Tensor, ...]:
    hidden_weights, hidden_biases, output_weights, output_biases = weights.split(_get_layer_sizes(axes))
    return (
        hidden_weights.view(HIDDEN_UNIT_COUNT, -1),
        hidden_biases,
        output_weights.view(-1, HIDDEN_UNIT_COUNT),
        output_biases,
    )


def _build_network(weights: torch.Tensor, axes: tuple[Axis, ...]) -> Network:
    return Network(axes, "sigmoid", *(layer.numpy() for layer in _split_layers(weights, axes)))
