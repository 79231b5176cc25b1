"""Trains the network that proposes poses, on thumbnails rendered from keyframes."""

import math

import cv2
import numpy as np
import torch

from gaze_common.arrays import Array
from gaze_common.progress import show_progress
from pan_tilt_pose.coding import Axis
from pan_tilt_pose.methods.network import Network

HIDDEN_UNIT_COUNT = 256
UNITS_PER_VIEW_ANGLE = 26  # 2 degrees between output units for a 60 degree lens
MAX_UNIT_COUNT = 720  # on an axis
AXIS_MARGIN = 0.15  # view angles beyond the outermost labels
EPOCH_COUNT, MIN_STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 10, 200, 256, 4e-3


def build_angle_axes(labels: Array, view_angle: float) -> tuple[Axis, Axis]:
    low, high = labels.min(axis=0) - AXIS_MARGIN * view_angle, labels.max(axis=0) + AXIS_MARGIN * view_angle
    steps = np.maximum(view_angle / UNITS_PER_VIEW_ANGLE, np.minimum(high - low, math.tau) / MAX_UNIT_COUNT)
    tilt = Axis.from_interval("tilt", low[1], high[1], steps[1], steps[1])
    if np.ptp(labels[:, 0]) + view_angle > math.tau:
        return Axis.from_revolution("pan", steps[0], steps[0]), tilt
    return Axis.from_interval("pan", low[0], high[0], steps[0], steps[0]), tilt


def augment_illumination(view: Array, rng: np.random.Generator) -> Array:
    """Applies a random gamma, gain, illumination ramp and noise, with saturation."""
    gamma, gain, noise, *ramps = rng.uniform((-0.4, 0.05, 0.0, -0.4, -0.4), (0.4, 1.6, 0.25, 0.4, 0.4)).tolist()
    vertical, horizontal = (
        1 + (np.arange(side, dtype=np.float32) * 2 / side - 1) * ramp
        for side, ramp in zip(view.shape, ramps, strict=True)
    )
    relit = cv2.pow(np.maximum(view / 255, 1e-4), math.exp(gamma)) * np.outer(255 * gain * vertical, horizontal)
    return np.asarray(np.minimum(relit + noise * rng.standard_normal(view.shape, np.float32), 255))


def _augment_occlusion(batch: Array, rng: np.random.Generator) -> Array:
    """Covers part of most views with a blank, or with a crop of another view rotated by 180 degrees."""
    count, height, width = batch.shape
    for views in np.array_split(np.arange(count), 16)[:12]:
        rows, columns = (rng.uniform(0.25, 0.65, 2) * (height, width)).astype(int)
        top, left = rng.integers((height - rows + 1, width - columns + 1))
        crops = batch[views - count // 2, -rows:, -columns:][:, ::-1, ::-1]
        batch[views, top : top + rows, left : left + columns] = crops * rng.choice([0, 1, 1, -1])
    return batch


def fit_network(features: Array, labels: Array, axes: tuple[Axis, ...], rng: np.random.Generator) -> Network:
    """Minimises the cross entropy of each output array with the Gaussian code of its label."""
    input_count, unit_counts = features[0].size, [axis.count for axis in axes]
    targets = np.hstack([axis.encode_values(labels[:, n]).astype(np.float32) for n, axis in enumerate(axes)])
    targets[targets < 1e-6] = 0  # denormal numbers are slow
    hidden_count, output_count = HIDDEN_UNIT_COUNT, sum(unit_counts)
    shapes = (hidden_count, input_count), (hidden_count,), (output_count, hidden_count), (output_count,)
    layers = [torch.tensor(0.02 * rng.standard_normal(shape, np.float32), requires_grad=True) for shape in shapes]
    step_count = max(MIN_STEP_COUNT, EPOCH_COUNT * len(features) // BATCH_SIZE)
    optimiser = torch.optim.AdamW(layers, LEARNING_RATE, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, step_count, pct_start=0.1)
    for _ in show_progress(range(step_count), "training the network"):
        indices = rng.integers(len(features), size=BATCH_SIZE)
        batch = torch.from_numpy(_augment_occlusion(features[indices], rng).reshape(BATCH_SIZE, input_count))
        logits = torch.nn.functional.linear(torch.nn.functional.linear(batch, *layers[:2]).relu(), *layers[2:])
        log_probabilities = torch.cat([array.log_softmax(dim=1) for array in logits.split(unit_counts, dim=1)], dim=1)
        optimiser.zero_grad()
        (-(log_probabilities * torch.from_numpy(targets[indices])).sum() / BATCH_SIZE).backward()
        optimiser.step()
        schedule.step()
    # Rounded to the map file's float16, so that a map gives the same estimates before and after it is saved.
    return Network(axes, "relu", *(layer.detach().half().float().numpy() for layer in layers))
