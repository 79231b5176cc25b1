from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.coding import Axis, Belief
from pan_tilt_pose.methods.network import Network

LINE, CIRCLE = Axis.from_interval("tilt", -1.0, 1.0, 0.05, 0.06), Axis.from_revolution("pan", 0.05, 0.06)


@given(st.floats(-np.pi, np.pi), st.floats(-0.6, 0.6))
def test_decoding_inverts_encoding_across_the_wraparound(pan, tilt):
    belief = Belief((CIRCLE, LINE), (CIRCLE.encode_values(pan), LINE.encode_values(tilt)))
    means, variances = belief.compute_moments()
    assert wrap_angle(means - (pan, tilt)) == pytest.approx([0, 0], abs=1e-6)
    assert np.sqrt(variances) == pytest.approx([0.06, 0.06], rel=1e-4)
    assert wrap_angle(belief.find_modes(3)[0][0] - (pan, tilt)) == pytest.approx([0, 0], abs=1e-6)


def test_modes_are_combinations_of_peaks_by_descending_mass():
    pans, tilts = (
        0.7 * CIRCLE.encode_values(3.13) + 0.3 * CIRCLE.encode_values(1.0),
        0.4 * LINE.encode_values(0.5) + 0.6 * LINE.encode_values(-0.2),
    )
    modes, masses = Belief((CIRCLE, LINE), (pans, tilts)).find_modes(3)
    assert modes == pytest.approx(np.array([(3.13, -0.2), (3.13, 0.5), (1.0, -0.2)]), abs=1e-6)
    assert masses / masses[0] == pytest.approx([1, 0.4 / 0.6, 0.3 / 0.7], rel=0.03)


def test_a_flat_distribution_has_the_largest_entropy():
    flat = Belief((CIRCLE, LINE), tuple(np.full(axis.count, 1 / axis.count) for axis in (CIRCLE, LINE)))
    assert flat.entropy == pytest.approx(np.log(CIRCLE.count * LINE.count))
    assert np.isfinite(flat.find_modes(2)[0]).all()


def test_a_belief_round_trips_through_rows():
    belief = Belief((CIRCLE, LINE), (CIRCLE.encode_values(3.0), LINE.encode_values(0.2)))
    copy = Belief.from_rows(belief.to_rows())
    assert [(axis.count, axis.wraps) for axis in copy.axes] == [(CIRCLE.count, True), (LINE.count, False)]
    assert copy.compute_moments()[0] == pytest.approx([3.0, 0.2], abs=1e-5)


@pytest.mark.parametrize("rows", [np.zeros((2, 40)), np.ones((3, 40)), np.full((2, 40), np.nan), np.full((2, 8), 9.0)])
def test_rows_that_are_no_belief_are_refused(rows):
    with pytest.raises(GazeError, match="not a belief"):
        Belief.from_rows(rows)


@pytest.fixture(params=["relu", "sigmoid"])
def network(request):
    rng, outputs = np.random.default_rng(0), CIRCLE.count + LINE.count
    layers = (rng.standard_normal(shape, np.float32) for shape in ((7, 12), 7, (outputs, 7), outputs))
    hidden_weights, *layers = layers
    hidden_weights = (
        np.rint(127 * hidden_weights / abs(hidden_weights).max(axis=1, keepdims=True)) / 64
    )  # exact in int8
    return Network((CIRCLE, LINE), request.param, hidden_weights, *layers)


def test_the_network_computes_what_torch_does(network):
    import torch

    features = np.random.default_rng(1).standard_normal((3, 4), np.float32)
    hidden = getattr(torch, network.activation)(
        torch.tensor(network.hidden_weights @ features.ravel() + network.hidden_biases)
    )
    logits = torch.tensor(network.output_weights) @ hidden + torch.tensor(network.output_biases)
    pans, tilts = Network.from_arrays(network.to_arrays()).compute_belief(features).probabilities
    assert pans == pytest.approx(logits[: CIRCLE.count].softmax(0).numpy(), abs=1e-5)
    assert tilts == pytest.approx(logits[CIRCLE.count :].softmax(0).numpy(), abs=1e-5)


def test_rounding_the_weights_to_int8_hardly_changes_the_activations(network):
    rng = np.random.default_rng(2)
    network, features = (
        replace(network, hidden_weights=rng.standard_normal((7, 1200), np.float32)),
        rng.normal(size=1200),
    )
    logits = network.hidden_weights @ features + network.hidden_biases
    expected = logits.clip(0) if network.activation == "relu" else 1 / (1 + np.exp(-logits))
    # The logits have a sigma of 35, and their rounding errors one of 0.27.
    assert network.compute_hidden_activations(features) == pytest.approx(
        expected, abs=1.0 if network.activation == "relu" else 1e-4
    )


def test_foreign_features_and_damaged_weights_are_refused(network):
    for features in (np.zeros(23), np.full(12, np.nan)):
        with pytest.raises(GazeError, match="not those of this map"):
            network.compute_belief(features)
    with pytest.raises(ValueError, match="network"):
        Network.from_arrays({**network.to_arrays(), "network_hidden_biases": np.zeros(6)})
