"""The linear algebra of a Gauss-Newton step: weighted residuals, Gaussian priors and the Schur complement.

A residual is the measurement minus the prediction, and a Jacobian is that of the prediction.
"""

from typing import Any, NamedTuple

import numpy as np

from gaze_common.arrays import Array


class NormalEquations(NamedTuple):
    """`information @ step = gradient`."""

    information: Array  # (P, P): J' W J
    gradient: Array  # (P,): J' W r

    @classmethod
    def from_residuals(cls, jacobian: Array, residuals: Array, weights: Array) -> "NormalEquations":
        """`jacobian` is (..., P), `residuals` is (...), and the inverse variances `weights` broadcast to (...)."""
        weighted = (weights[..., None] * jacobian).reshape(-1, jacobian.shape[-1])
        return cls(weighted.T @ jacobian.reshape(weighted.shape), residuals.ravel() @ weighted)

    def add_prior(self, precisions: Array, residuals: Array | float = 0.0) -> "NormalEquations":
        """Adds an independent Gaussian prior on each parameter. With zero `residuals`, it only damps the step."""
        return NormalEquations(self.information + np.diag(precisions), self.gradient + precisions * residuals)

    def solve(self) -> tuple[Array, Array]:
        """Returns the step and its covariance. Jacobi scaling makes both independent of the parameters' units."""
        scales = self.information.diagonal() ** -0.5
        scales = scales * scales[:, None]
        covariance = np.linalg.inv(self.information * scales) * scales
        return covariance @ self.gradient, covariance


class DiagonalBlock(NamedTuple):
    """M nuisance parameters, such as depths, no two of which occur in the same residual."""

    information: Array  # (M,) including their priors
    gradient: Array  # (M,)
    coupling: Any  # (M, P) off-diagonal block of the information matrix: an array or a SciPy sparse array

    def eliminate(self, equations: NormalEquations) -> NormalEquations:
        """Returns the Schur complement: `equations` with this block marginalised."""
        scaled = self.coupling.T * (1 / self.information)
        return NormalEquations(
            equations.information - scaled @ self.coupling, equations.gradient - scaled @ self.gradient
        )

    def back_substitute(self, step: Array) -> Array:
        """Returns the nuisance parameters' step, given that of the others."""
        return np.asarray((self.gradient - self.coupling @ step) / self.information)


def compute_geman_mcclure_weights(residuals: Array, scale: float) -> Array:
    """Returns a robust weight for each (..., 2) residual. It falls off fast enough to ignore outliers."""
    return np.asarray((1 + np.sum(residuals**2, axis=-1) / (2 * scale) ** 2) ** -2)
