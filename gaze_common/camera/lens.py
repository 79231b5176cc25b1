"""The interface of a lens model. Each model is a module of this package with these members."""

from typing import Any, Protocol

from gaze_common.arrays import Array

Coefficients = tuple[float, ...]  # zero-padded to COEFFICIENT_COUNT, so that numba sees one type for all models
COEFFICIENT_COUNT = 8


class LensModel(Protocol):
    """Maps a ray (x, y, z) of the optical frame, of any length, to (u, v): the pixel at focal length 1 and centre 0."""

    MAX_COEFFICIENT_COUNT: int
    CALIBRATED_COEFFICIENT_COUNT: int  # the leading coefficients, which bundle adjustment refines

    def project_ray(self, x: Any, y: Any, z: Any, coefficients: Coefficients) -> tuple[Any, ...]:
        """Returns u, v, the gradients of u and of v by (x, y, z), and a margin that is positive in the model's domain.

        It has no branches and calls only NumPy ufuncs, so the same code takes arrays and compiles into numba kernels.
        """

    def unproject_undistorted(self, u: Array, v: Array) -> Array:
        """Returns the (3, ...) unit rays of the model whose coefficients are all zero."""

    def compute_coefficient_jacobian(self, x: Array, y: Array, z: Array, coefficients: Coefficients) -> Array:
        """Returns the (CALIBRATED_COEFFICIENT_COUNT, 2, ...) derivatives of u and v."""
