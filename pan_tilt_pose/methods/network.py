"""The pose network at run time: one hidden layer, and a softmax array of output units for each axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.coding import Axis, Belief, parse_axes

ACTIVATIONS = ("relu", "sigmoid")
FEATURE_MISMATCH_MESSAGE = "the features are not those of this map; give the feature and network nodes the same one"
LAYERS = ("hidden_weights", "hidden_biases", "output_weights", "output_biases")


@dataclass(frozen=True)
class Network:
    """Float32 weights, a row for each unit, as in torch.nn.Linear. The output units are the axes' units in order."""

    axes: tuple[Axis, ...]
    activation: str  # one of ACTIVATIONS
    hidden_weights: Array
    hidden_biases: Array
    output_weights: Array
    output_biases: Array

    @property
    def input_count(self) -> int:
        return int(self.hidden_weights.shape[1])

    def compute_hidden_activations(self, features: Array) -> Array:
        """Returns the hidden units' activations for one frame's features, of any shape."""
        if features.size == self.input_count:
            is_finite, activations = _compute_hidden_layer(*self._hidden_layer, features.astype(np.float32).ravel())
            if is_finite:
                return np.asarray(activations)
        raise GazeError(FEATURE_MISMATCH_MESSAGE)

    def compute_belief(self, features: Array) -> Belief:
        """Returns the output distributions for one frame's features, of any shape."""
        hidden, bounds = self.compute_hidden_activations(features), self._axis_bounds
        outputs = _compute_output_layer(self.output_weights, self.output_biases, bounds, hidden)
        return Belief(self.axes, tuple([outputs[start:end] for start, end in bounds]))

    @cached_property
    def _hidden_layer(self) -> tuple[Array, Array, Array, bool]:
        """The weights, each row's scale, the biases, and whether the units are rectified.

        A rectified network only proposes poses, and its time is that of reading its weights, so they are int8.
        """
        if self.activation != "relu":
            return (
                np.ascontiguousarray(self.hidden_weights),
                np.ones_like(self.hidden_biases),
                self.hidden_biases,
                False,
            )
        scales = np.abs(self.hidden_weights).max(axis=1) / 127 + 1e-20
        return np.rint(self.hidden_weights / scales[:, None]).astype(np.int8), scales, self.hidden_biases, True

    @cached_property
    def _axis_bounds(self) -> tuple[tuple[int, int], ...]:
        return tuple(pairwise(accumulate((axis.count for axis in self.axes), initial=0)))

    def to_arrays(self, dtype: type = np.float32) -> dict[str, Array]:
        """Returns named arrays for a map file, with the weights stored as `dtype`."""
        arrays = {f"network_{name}": getattr(self, name).astype(dtype) for name in LAYERS}
        axes = np.array([axis.fields for axis in self.axes])
        return {"network_axes": axes, "network_activation": np.array(self.activation), **arrays}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Network":
        """Inverts `to_arrays`. Raises KeyError or ValueError if the arrays do not make a network."""
        axes, activation = parse_axes(arrays["network_axes"]), str(arrays["network_activation"])
        layers = [arrays[f"network_{name}"].astype(np.float32) for name in LAYERS]
        (hidden, inputs), outputs = layers[0].shape, sum(axis.count for axis in axes)
        if (shapes := [each.shape for each in layers]) != [(hidden, inputs), (hidden,), (outputs, hidden), (outputs,)]:
            raise ValueError(f"the network's layers, of shapes {shapes}, do not connect to {outputs} outputs")
        if activation not in ACTIVATIONS:
            raise ValueError(f"the network's activation {activation!r} is none of {', '.join(ACTIVATIONS)}")
        return cls(axes, activation, *layers)


# Of the fast-math flags, only those that let a sum vectorise: the others would assume that every input is finite.
kernel = compile_kernel(fastmath={"reassoc", "contract"})


@kernel
def _multiply_row(weights: Array, row: int, inputs: Array) -> float:
    total = np.float32(0)
    for column in range(len(inputs)):
        total += np.float32(weights[row, column]) * inputs[column]
    return float(total)


@kernel
def _compute_hidden_layer(
    weights: Array, scales: Array, biases: Array, is_rectified: bool, inputs: Array
) -> tuple[bool, Array]:
    """Returns whether the inputs are finite, and the activations."""
    activations, logit = np.empty(len(biases), np.float32), 0.0
    for unit in range(len(biases)):
        logit = scales[unit] * _multiply_row(weights, unit, inputs) + biases[unit]
        activations[unit] = max(logit, 0.0) if is_rectified else 0.5 + 0.5 * math.tanh(0.5 * logit)
    return math.isfinite(logit), activations


@kernel
def _compute_output_layer(weights: Array, biases: Array, bounds: tuple[tuple[int, int], ...], inputs: Array) -> Array:
    """Returns the softmax of the logits within each pair of `bounds`."""
    outputs = np.empty(len(biases), np.float32)
    for start, end in bounds:
        highest, total = -math.inf, 0.0
        for unit in range(start, end):
            outputs[unit] = _multiply_row(weights, unit, inputs) + biases[unit]
            highest = max(highest, outputs[unit])
        for unit in range(start, end):
            outputs[unit] = math.exp(outputs[unit] - highest)
            total += outputs[unit]
        for unit in range(start, end):
            outputs[unit] /= total
    return outputs
