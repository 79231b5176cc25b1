"""A trained `paper` map."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.methods.paper import features
from pan_tilt_pose.pose import Estimate, Observation, Pose, Rejection

MIN_EDGE_DENSITY = 0.002  # a view with a smaller fraction of edge pixels is featureless
MAX_TOTAL_VARIATION = 0.2  # the fraction of an output array's mass that may lie outside the Gaussian about its mean


@dataclass(frozen=True)
class PaperMethod:
    """The network's mean is the estimate. Nothing verifies it, so a view of another scene may be accepted."""

    name: ClassVar[str] = "paper"
    image_signs: ClassVar[None] = None

    network: Network  # takes the statistics without standardisation
    feature_means: Array
    feature_deviations: Array
    sigmas: Array  # of each axis's error on accepted views that the network had not been trained on
    training_error: float  # mean over the views, radians

    def extract_observation(self, grey: Array) -> Observation:
        statistics = features.compute_edge_statistics(features.resize_frame(grey))
        return Observation(statistics[None], np.zeros((1, 1), np.uint8))  # there is nothing to align

    def estimate_pose(self, observation: Observation, prior: Pose | None = None) -> Estimate:
        belief = self.network.compute_belief(observation.features)
        means, variances = belief.compute_moments()
        pose, is_featureless = Pose.from_vector(means), observation.features[0, 0] < MIN_EDGE_DENSITY
        if not is_featureless and compute_total_variation(belief, means) <= MAX_TOTAL_VARIATION:
            return Estimate.from_pose(pose, np.diag(self.sigmas**2), belief)
        estimate = Estimate.from_pose(pose, np.diag(np.maximum(variances, self.sigmas**2)), belief)
        return estimate.reject(Rejection.FEATURELESS_VIEW if is_featureless else Rejection.NOT_GAUSSIAN)

    def compute_similarity(self, observation: Observation) -> float:
        """Returns how nearly Gaussian the outputs are, which is this method's only measure of similarity."""
        belief = self.network.compute_belief(observation.features)
        return 1 - compute_total_variation(belief, belief.compute_moments()[0])

    def compute_activations(self, observation: Observation) -> dict[str, Array]:
        """Returns the activations by layer: the inputs (`FEATURE_NAMES`), the hidden units, each output array."""
        statistics = observation.features.ravel()
        outputs = zip(self.network.axes, self.network.compute_belief(statistics).probabilities, strict=True)
        return {
            "input": (statistics - self.feature_means) / self.feature_deviations,
            "hidden": self.network.compute_hidden_activations(statistics),
            **{axis.name: units for axis, units in outputs},
        }

    def render_edges(self, grey: Array) -> Array:
        return features.detect_edges(features.resize_frame(grey))[0]

    def warm_up(self) -> None:
        """Nothing is compiled."""

    def describe_training(self) -> list[str]:
        hidden_count, input_count = self.network.hidden_weights.shape
        output_counts = "+".join(str(axis.count) for axis in self.network.axes)
        lines = [
            f"The network has {input_count}-{hidden_count}-({output_counts}) units.",
            f"Its mean error on the training views is {math.degrees(self.training_error):.2f} degrees.",
            "On views held out during training, pan erred by {:.2f} degrees and tilt by {:.2f} (one sigma).".format(
                *np.degrees(self.sigmas[:2])
            ),
        ]
        if len(self.network.axes) == 4:
            lines.append(f"Position erred by {self.sigmas[2]:.2f} m in x and {self.sigmas[3]:.2f} m in y.")
        return lines

    def to_arrays(self) -> dict[str, Array]:
        return {
            **self.network.to_arrays(),
            "feature_scaling": np.array([self.feature_means, self.feature_deviations]),
            "sigmas": self.sigmas,
            "training_error": np.array(self.training_error),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "PaperMethod":
        network = Network.from_arrays(arrays)
        means, deviations = arrays["feature_scaling"].reshape(2, network.input_count)
        sigmas = arrays["sigmas"].reshape(len(network.axes))
        return cls(network, means, deviations, sigmas, float(arrays["training_error"]))


def compute_total_variation(belief: Belief, means: Array) -> float:
    """Returns the largest total variation distance of an output array from the Gaussian code of its own mean."""
    arrays = zip(belief.axes, belief.probabilities, means, strict=True)
    return max(float(np.abs(activities - axis.encode_values(mean)).sum()) / 2 for axis, activities, mean in arrays)
