import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gaze_common.least_squares import DiagonalBlock, NormalEquations


@given(st.integers(0, 1000))
def test_the_step_and_covariance_are_those_of_weighted_least_squares_with_a_prior(seed):
    rng, units = np.random.default_rng(seed), np.array([1e-4, 1, 1e4])
    jacobian, residuals, weights = rng.normal(size=(9, 2, 3)) * units, rng.normal(size=(9, 2)), rng.random((9, 1))
    prior_residuals = rng.normal(size=3) / units
    equations = NormalEquations.from_residuals(jacobian, residuals, weights).add_prior(units**2, prior_residuals)
    step, covariance = equations.solve()
    design = np.vstack([(jacobian * weights[..., None] ** 0.5).reshape(-1, 3) / units, np.eye(3)])
    targets = np.r_[(residuals * weights**0.5).ravel(), prior_residuals * units]
    assert step * units == pytest.approx(np.linalg.lstsq(design, targets, rcond=None)[0])
    assert covariance * np.outer(units, units) == pytest.approx(np.linalg.inv(design.T @ design))


@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csr_array])
def test_eliminating_a_diagonal_block_gives_the_joint_solution(matrix_type):
    rng = np.random.default_rng(0)
    jacobian = np.hstack([rng.normal(size=(20, 3)), np.repeat(np.eye(5), 4, axis=0) * rng.normal(size=(20, 1))])
    information, gradient = joint = NormalEquations.from_residuals(jacobian, rng.normal(size=20), np.ones(20))
    block = DiagonalBlock(information.diagonal()[3:], gradient[3:], matrix_type(information[3:, :3]))
    step, covariance = block.eliminate(NormalEquations(information[:3, :3], gradient[:3])).solve()
    expected_step, expected_covariance = joint.solve()
    assert np.r_[step, block.back_substitute(step)] == pytest.approx(expected_step)
    assert covariance == pytest.approx(expected_covariance[:3, :3])
