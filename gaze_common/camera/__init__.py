"""The camera model: ROS's intrinsics and a lens model. Pixel (0, 0) is the centre of the top left pixel."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import equidistant, pinhole
from gaze_common.camera.lens import COEFFICIENT_COUNT, Coefficients, LensModel
from gaze_common.errors import GazeError

LENS_MODELS: dict[str, LensModel] = {"plumb_bob": pinhole, "rational_polynomial": pinhole, "equidistant": equidistant}
MAX_NEWTON_ITERATIONS = 20
NEWTON_TOLERANCE = 1e-9  # pixels at a focal length of 1


@dataclass(frozen=True)
class Camera:
    """Intrinsics of the raw image, in pixels. `model` and `distortion` are those of sensor_msgs/CameraInfo."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        if self.model not in LENS_MODELS:
            raise GazeError(f"the distortion model {self.model!r} is none of {', '.join(LENS_MODELS)}")
        if any(self.distortion[(limit := self.lens.MAX_COEFFICIENT_COUNT) :]):
            raise GazeError(f"{len(self.distortion)} distortion coefficients are too many: {self.model} has {limit}")
        values = (self.width, self.height, self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not all(map(math.isfinite, values)) or min(values[:4]) <= 0:
            raise GazeError(f"a calibration needs finite numbers, and a positive image size and focal length: {self}")

    @classmethod
    def from_focal_length(cls, width: int, height: int, focal_length: float, model: str = "plumb_bob") -> "Camera":
        """An ideal camera: centred, with square pixels and no distortion coefficients."""
        return cls(width, height, focal_length, focal_length, (width - 1) / 2, (height - 1) / 2, (), model)

    @classmethod
    def from_fov(cls, width: int, height: int, fov: float, model: str = "plumb_bob") -> "Camera":
        """An ideal camera whose horizontal field of view is `fov` radians."""
        radius = fov / 2 if model == "equidistant" else math.tan(fov / 2)
        return cls.from_focal_length(width, height, width / 2 / radius, model)

    @property
    def lens(self) -> LensModel:
        return LENS_MODELS[self.model]

    @property
    def coefficients(self) -> Coefficients:
        return tuple(map(float, (*self.distortion, *[0] * COEFFICIENT_COUNT)[:COEFFICIENT_COUNT]))

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    @cached_property
    def fov(self) -> tuple[float, float]:
        """Horizontal and vertical field of view in radians, ignoring the distortion coefficients."""
        half_sides = np.array([self.width / self.fx, self.height / self.fy]) / 2
        x, _, z = self.lens.unproject_undistorted(half_sides, np.zeros(2))
        return 2 * math.atan2(x[0], z[0]), 2 * math.atan2(x[1], z[1])

    def resized(self, width: int, height: int) -> "Camera":
        """The same camera after its image is resampled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

    def match_image_size(self, width: int, height: int) -> "Camera":
        """The camera of an image that may be scaled. Another aspect ratio means an unknown crop, and is refused."""
        if abs(width * self.height / self.width - height) > 1:
            raise GazeError(f"the calibration is for {self.width}x{self.height} images, not {width}x{height}")
        return self if (width, height) == (self.width, self.height) else self.resized(width, height)

    def magnify(self, magnification: float) -> "Camera":
        """The same camera zoomed about its principal point."""
        return replace(self, fx=self.fx * magnification, fy=self.fy * magnification)

    def project_points(self, points: Array) -> Array:
        """Returns the (..., 2) pixels of (..., 3) points in the optical frame; NaN outside the lens model's domain."""
        x, y, z = points[..., 0], points[..., 1], points[..., 2]
        if self.is_ideal_pinhole:  # most depth cameras; skipping the Jacobian is several times faster
            depth = np.where(z > 0, z, np.nan)
            u, v = x / depth, y / depth
        else:
            u, v, _, _, margin = self.lens.project_ray(x, y, np.asarray(z, float), self.coefficients)
            u, v = np.where(margin > 0, (u, v), np.nan)
        return np.stack([self.fx * u + self.cx, self.fy * v + self.cy], axis=-1)

    def compute_unit_rays(self, pixels: Array) -> Array:
        """Returns the (..., 3) unit rays of (..., 2) pixels; NaN where the lens model has no inverse.

        Uses Newton's method on the unit sphere. OpenCV's five fixed-point iterations err by pixels on wide lenses.
        """
        u, v = np.moveaxis((pixels - np.array([self.cx, self.cy])) / (self.fx, self.fy), -1, 0)
        rays, coefficients = self.lens.unproject_undistorted(u, v), self.coefficients
        if any(coefficients):
            with np.errstate(all="ignore"):
                for _ in range(MAX_NEWTON_ITERATIONS):
                    x, y, z = rays
                    ray_u, ray_v, u_gradient, v_gradient, margin = self.lens.project_ray(x, y, z, coefficients)
                    is_unsolved = np.hypot(u - ray_u, v - ray_v) > NEWTON_TOLERANCE
                    if not is_unsolved.any():
                        break
                    by_u, by_v = _invert_jacobian(u_gradient, v_gradient, rays)
                    rays = rays + by_u * (u - ray_u) + by_v * (v - ray_v)
                    rays /= np.sqrt(np.sum(rays * rays, axis=0))
                rays = np.where(is_unsolved | ~(margin > 0), np.nan, rays)
        return np.ascontiguousarray(np.moveaxis(rays, 0, -1))

    def compute_point_jacobian(self, points: Array) -> Array:
        """Returns the (N, 2, 3) derivatives of `project_points` by (N, 3) points."""
        x, y, z = points.T
        gradients = np.array(self.lens.project_ray(x, y, z, self.coefficients)[2:4])
        return np.asarray(gradients.transpose(2, 0, 1) * [[self.fx], [self.fy]])

    def compute_ray_jacobian(self, rays: Array) -> Array:
        """Returns the (N, 3, 2) derivatives of (N, 3) unit rays by their pixels."""
        u_gradient, v_gradient = self.compute_point_jacobian(rays).transpose(1, 2, 0)
        return np.ascontiguousarray(_invert_jacobian(u_gradient, v_gradient, rays.T).T)

    def compute_intrinsics_jacobian(self, points: Array) -> Array:
        """Returns the (N, 2, len(intrinsics)) derivatives of `project_points` by `intrinsics`, at (N, 3) points."""
        x, y, z = points.T
        u, v = self.lens.project_ray(x, y, z, self.coefficients)[:2]
        zero, one = np.zeros_like(u), np.ones_like(u)
        by_distortion = self.lens.compute_coefficient_jacobian(x, y, z, self.coefficients) * [[self.fx], [self.fy]]
        return np.ascontiguousarray(np.array([(u, zero), (zero, v), (one, zero), (zero, one), *by_distortion]).T)

    @property
    def intrinsics(self) -> Array:
        """The parameters that calibration refines: fx, fy, cx, cy, then the lens model's leading coefficients."""
        distortion = self.coefficients[: self.lens.CALIBRATED_COEFFICIENT_COUNT]
        return np.array([self.fx, self.fy, self.cx, self.cy, *distortion])

    def replace_intrinsics(self, intrinsics: Array) -> "Camera":
        fx, fy, cx, cy, *refined = intrinsics.tolist()
        return replace(self, fx=fx, fy=fy, cx=cx, cy=cy, distortion=(*refined, *self.distortion[len(refined) :]))

    def compute_plane_points(self, pixels: Array) -> Array:
        """Returns the (..., 3) points at z = 1 of (..., 2) pixels; NaN where a pixel has no ray through that plane."""
        rays = self.compute_unit_rays(pixels)
        return np.asarray(rays / np.where(rays[..., 2:] > 0, rays[..., 2:], np.nan))

    def unproject_depth(self, depth: Array) -> Array:
        """Returns the (H, W, 3) points in the optical frame of an (H, W) image of distances along z."""
        height, width = depth.shape
        return np.asarray(_compute_pixel_rays(self.match_image_size(width, height)) * depth[..., None])

    @property
    def is_ideal_pinhole(self) -> bool:
        return self.lens is pinhole and not any(self.distortion)


def _invert_jacobian(u_gradient: Array, v_gradient: Array, rays: Array) -> Array:
    """Returns the (2, 3, ...) derivatives of (3, ...) unit rays by u and by v, which are tangent to the sphere."""
    (ux, uy, uz), (vx, vy, vz), (x, y, z) = u_gradient, v_gradient, rays
    by_u = vy * z - vz * y, vz * x - vx * z, vx * y - vy * x
    by_v = y * uz - z * uy, z * ux - x * uz, x * uy - y * ux
    return np.asarray(np.array([by_u, by_v]) / (ux * by_u[0] + uy * by_u[1] + uz * by_u[2]))


@lru_cache(maxsize=4)
def _compute_pixel_rays(camera: Camera) -> Array:
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    return camera.compute_plane_points(pixels).astype(np.float32)
