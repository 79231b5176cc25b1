"""A map as an equirectangular image."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.outputs import PANORAMA_DESCRIPTION, FileType
from pan_tilt_pose.calibration.coverage import find_pan_range
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.method import AlignedMethod
from pan_tilt_pose.methods.equirectangular import Grid, blend_keyframes

IMAGE_FORMATS = {".jpeg": "JPEG", ".jpg": "JPEG", ".png": "PNG"}
MAX_EXPORT_WIDTH = 8192  # pixels


class StitchedMap(NamedTuple):
    """The scene as the camera sees it, whichever way the labels count."""

    image: Array  # 2D uint8; 0 where no keyframe reaches
    is_covered: Array
    corners: Array  # (2, 2) the labels at the image's top left corner, then at its bottom right one


def stitch_keyframes(keyframe_map: KeyframeMap, max_width: int = MAX_EXPORT_WIDTH) -> StitchedMap:
    """Blends the first layer at the keyframes' resolution, or at `max_width`, and crops it to what they cover."""
    layer, rig = keyframe_map.layers[0], keyframe_map.rig
    radius, (_, tilts, _) = math.hypot(*rig.camera.fov) / 2, layer.orientations.T
    bottom, top = max(tilts.min() - radius, -math.pi / 2), min(tilts.max() + radius, math.pi / 2)
    start, extent = find_pan_range(layer.orientations[:, 0], rig.view_angle)
    centre = start + extent / 2 if extent < math.tau else 0.0
    extent = min(extent + 2 * radius / math.cos(max(-bottom, top)), math.tau)
    width = min(round(extent * rig.camera.fx), max_width)
    cell = extent / width
    grid = Grid(centre - (extent - cell) / 2, bottom + cell / 2, cell, (max(round((top - bottom) / cell), 1), width))

    sigma = 0.5 * math.sqrt(max((cell * rig.camera.fx) ** 2 - 1, 0.01))  # against aliasing, when reducing
    images = (cv2.GaussianBlur(each.image.astype(np.float32), (0, 0), sigma)[..., None] for each in layer.keyframes)
    blend, is_covered = blend_keyframes(grid, layer.keyframes, images, rig)
    left, low, width, height = cv2.boundingRect(is_covered.astype(np.uint8))
    image, is_covered = (
        each[low : low + height, left : left + width][::-1, ::-1]
        for each in (np.rint(blend[..., 0]).clip(0, 255).astype(np.uint8), is_covered)
    )
    # The centre's label is in the survey's revolution, but an edge's may lie in the next.
    offsets = np.array([(left + width, low + height), (left, low)]) * cell + (-extent / 2, bottom)
    return StitchedMap(image, is_covered, layer.to_labels(np.array([centre, 0.0])) + offsets / rig.label_gains)


def export_panorama(pose_map: PoseMap, path: str | Path) -> StitchedMap:
    """Writes the stitched map as JPEG or PNG, by suffix. It replaces only an earlier export."""
    if (image_format := IMAGE_FORMATS.get(Path(path).suffix.lower())) is None:
        raise GazeError(f"cannot write {path}: the suffix must be one of {', '.join(IMAGE_FORMATS)}")
    if not isinstance(pose_map.estimator, AlignedMethod):
        raise GazeError(f"a {pose_map.method} map stores no images to stitch; only an aligned map can be exported")
    stitched, exif = stitch_keyframes(pose_map.estimator.keyframe_map), Image.Exif()
    exif[ExifTags.Base.ImageDescription] = PANORAMA_DESCRIPTION
    with atomic_write(path, FileType.PANORAMA) as stream:
        Image.fromarray(stitched.image).save(stream, image_format, quality=92, exif=exif)
    return stitched
