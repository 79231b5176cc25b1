"""A trained map: it takes a frame and returns its pose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from pkgutil import resolve_name

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.images import convert_to_grey
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.coding import Axis
from pan_tilt_pose.maps.look_at import compute_centring_labels
from pan_tilt_pose.maps.map_file import read_arrays, write_arrays
from pan_tilt_pose.methods.method import CalibratedMethod, DeferringMethod, Method
from pan_tilt_pose.pose import Estimate, Observation, Pose

# Imported on demand, so that a map loads only its own method's libraries.
METHOD_CLASSES = {
    "aligned": "pan_tilt_pose.methods.aligned.method:AlignedMethod",
    "paper": "pan_tilt_pose.methods.paper.method:PaperMethod",
    "translation": "pan_tilt_pose.methods.landmarks.method:LandmarkMethod",
}
MAX_ASPECT_ERROR = 0.006  # of a resized frame, whose sides are rounded; 854x480 is 1920x1080


@dataclass(frozen=True)
class PoseMap:
    """A trained method and the size of its frames. Immutable, so threads may share one."""

    estimator: Method
    frame_size: tuple[int, int]  # width, height

    @property
    def method(self) -> str:
        return self.estimator.name

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The network's output arrays: pan, tilt, then x and y if the map has positions."""
        return self.estimator.network.axes

    def locate(self, image: Array, prior: Pose | Array | None = None) -> Estimate:
        """Returns the pose of a grey or BGR frame of the map's aspect ratio. `prior`, a prediction, is tried first."""
        return self.locate_observation(self.extract(image), prior)

    def extract(self, image: Array) -> Observation:
        """The first half of `locate`, which the feature node runs."""
        observation = self.estimator.extract_observation(self._validate_frame(image))
        if (size := (image.shape[1], image.shape[0])) != self.frame_size:
            return replace(observation, frame_size=size)
        return observation

    def locate_observation(self, observation: Observation, prior: Pose | Array | None = None) -> Estimate:
        """The second half of `locate`, which the network node runs."""
        estimate = self.estimator.estimate_pose(observation, None if prior is None else self._validate_prior(prior))
        # Nothing else refers to the estimate yet, and `replace` would cost 2% of a frame.
        fields = vars(estimate)
        fields["image_signs"] = self.estimator.image_signs
        if rig := self._rig:
            size, magnification = observation.frame_size or self.frame_size, estimate.magnification
            fields["camera"] = _get_frame_camera(rig.camera, size, magnification)
            fields["roll"] = rig.roll if estimate.roll is None else estimate.roll
            fields["zoom"] = rig.zoom_curve.to_setting(magnification) if rig.zoom_curve and estimate.refined else None
        return estimate

    def compute_look_at(self, estimate: Estimate, pixel: Array | tuple[float, float]) -> Array:
        """Returns the (2,) pan and tilt that bring pixel (u, v) of the estimate's frame to the image's centre."""
        if self._rig is None:
            raise GazeError(f"a {self.method} map has no lens calibration, which is needed to look at a pixel")
        return compute_centring_labels(self._rig, estimate, np.asarray(pixel, float))

    def render_edges(self, image: Array) -> Array:
        """Returns a 2D uint8 image of the edges that the features are computed from."""
        return self.estimator.render_edges(self._validate_frame(image))

    def warm_up(self) -> None:
        """Does the one-off work that would otherwise delay the first frame."""
        self.estimator.warm_up()

    def defer_warm_up(self) -> None:
        """Does each part of that work only once a frame needs it, which is quicker for a few frames."""
        if isinstance(self.estimator, DeferringMethod):
            self.estimator.defer_warm_up()

    def summary(self) -> list[str]:
        """Returns the results of training, one sentence an item."""
        return self.estimator.describe_training()

    def save(self, path: str | Path) -> None:
        write_arrays(path, self.to_arrays())

    def to_arrays(self) -> dict[str, Array]:
        return {"method": np.array(self.method), "frame_size": np.array(self.frame_size), **self.estimator.to_arrays()}

    @classmethod
    def load(cls, path: str | Path) -> "PoseMap":
        return cls.from_arrays(read_arrays(path), path)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], path: str | Path) -> "PoseMap":
        """Inverts `to_arrays`. `path` names the map in errors."""
        try:
            method, (width, height) = str(arrays["method"]), arrays["frame_size"]
            if method not in METHOD_CLASSES:
                raise GazeError(f"{path} uses the method {method!r}, which this active_gaze lacks; upgrade it")
            for name, array in arrays.items():
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise ValueError(f"{name} has values that are not finite")
            return cls(resolve_name(METHOD_CLASSES[method]).from_arrays(arrays), (int(width), int(height)))
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise GazeError(f"{path} is a damaged map ({type(error).__name__}: {error})") from error

    @cached_property
    def _rig(self) -> Rig | None:
        return self.estimator.rig if isinstance(self.estimator, CalibratedMethod) else None

    def _validate_frame(self, image: Array) -> Array:
        """Returns the frame as grey uint8, at the map's size."""
        grey = convert_to_grey(image)
        (height, width), (map_width, map_height) = grey.shape, self.frame_size
        if (width, height) == self.frame_size:
            return grey
        if not math.isclose(width * map_height, height * map_width, rel_tol=MAX_ASPECT_ERROR):
            raise GazeError(
                f"the frame is {width}x{height} but the map was trained on {map_width}x{map_height}, and another "
                "aspect ratio means an unknown crop; use a camera mode of that aspect ratio, or train again"
            )
        return cv2.resize(grey, self.frame_size, interpolation=cv2.INTER_AREA if width > map_width else cv2.INTER_CUBIC)

    def _validate_prior(self, prior: Pose | Array) -> Pose | None:
        """Returns the prior as a `Pose`, or None if it is not finite."""
        vector = prior.to_vector() if isinstance(prior, Pose) else np.asarray(prior, float)
        if vector.shape not in ((2,), (len(self.axes),)):
            names = ", ".join(axis.name for axis in self.axes)
            raise GazeError(f"a prior gives this map's {names}, not {vector.tolist()}")
        pose = prior if isinstance(prior, Pose) else Pose.from_vector(vector)
        return pose if math.isfinite(vector.sum() + (pose.roll or 0.0)) and 0 < pose.magnification < math.inf else None


@lru_cache(maxsize=8)
def _get_frame_camera(reduced: Camera, frame_size: tuple[int, int], magnification: float) -> Camera:
    return reduced.resized(*frame_size).magnify(magnification)
