"""A bag's clouds or depth images, transformed into one fixed frame."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.reader import Bag
from gaze_common.bags.sensor_poses import SensorPoses
from gaze_common.bags.topics import CLOUD_TYPE, find_range_topic, read_camera
from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.clouds import SensorCloud
from gaze_common.formats.reading import report_read_errors
from gaze_common.formats.units import convert_to_metres, infer_units, is_in_camera_view
from gaze_common.messages.clouds import decode_points, select_valid_points
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.images import decode_depth
from gaze_common.progress import show_progress

MAX_MEDIAN_DEPTH = 100.0  # metres
MIN_VALID_FRACTION = 0.001  # of a depth image's pixels; with fewer the frame is blank
DEFAULT_MAX_SCANS = 8

logger = logging.getLogger(__name__)


def read_bag_clouds(
    path: str | Path,
    topic: str | None = None,
    frame: str | None = None,
    pose_topic: str | None = None,
    max_scans: int = DEFAULT_MAX_SCANS,
    units: str | None = None,
    camera: Camera | None = None,
) -> list[SensorCloud]:
    """Returns up to `max_scans` scans, evenly spaced in the bag, in `frame`: by default the root of the sensor's tf.

    The sensor's pose comes from `pose_topic` (by default sensor_pose, if recorded), or else from tf.
    `units` are those of PointCloud2 messages; `camera` overrides the depth images' camera_info.
    """
    with Bag(path) as bag:
        topic = find_range_topic(bag, topic)
        scans = list(_sample_scans(bag, topic, max_scans))
        if not scans:
            raise GazeError(f"{path}: the scans on {topic} hold no measured point")
        stamps = [convert_stamp_to_seconds(header.stamp) for header, _ in scans]
        poses = SensorPoses(bag, stamps, pose_topic)
        scan_frame = normalize_frame_id(scans[0][0].frame_id)
        frame = normalize_frame_id(frame) if frame else poses.find_root(scan_frame)
        lookups = [poses.look_up_scan(header, frame) for header, _ in scans]
        posed = [
            (stamp, values, *lookup)
            for stamp, (_, values), lookup in zip(stamps, scans, lookups, strict=True)
            if lookup
        ]
        if len(posed) < len(scans):
            cause = poses.describe_missing_link(scans[lookups.index(None)][0], frame)
            if not posed:
                raise GazeError(f"{path}: no transform from {scan_frame} to {frame} at the stamps of {topic}: {cause}")
            skipped_count = len(scans) - len(posed)
            logger.warning(
                "%s: %d of %d scans have no pose, and are skipped: %s", path, skipped_count, len(scans), cause
            )

        # If the sensor appears stationary, more scans either add nothing or hide a motion that the bag omits.
        sensor_poses = [sensor_pose for *_, sensor_pose in posed if sensor_pose is not None]
        if len(sensor_poses) > 1 and np.allclose(sensor_poses, sensor_poses[0], rtol=0, atol=1e-6):
            cause = f"neither tf nor a --pose-topic shows the sensor move{poses.describe_other_trees(frame)}"
            logger.warning("%s: only one scan is used, since %s", path, cause)
            posed = [max(posed, key=lambda scan: np.isfinite(scan[1]).sum())]

        if bag.topics[topic].type != CLOUD_TYPE:
            if units:
                raise GazeError("--units does not apply to depth images in a bag, whose encoding gives their units")
            offset = poses.find_optical_offset(scan_frame, frame, [transform for *_, transform, _ in posed])
            return [
                _transform_cloud(
                    replace(_unproject_depth(bag, topic, depth, camera), frame=frame, stamp=stamp),
                    transform @ offset,
                    pose if pose is None else pose @ offset,
                )
                for stamp, depth, transform, pose in posed
            ]
    with report_read_errors(f"{path}: {topic}", "scan"):
        units = units or infer_units(posed[0][1], path, is_metric_format=True)  # REP 103
        clouds = []
        for stamp, points, transform, pose in posed:
            points = convert_to_metres(points, units)
            # Without a tf link, only the points show whether the cloud's frame is the sensor's.
            has_origin = frame != scan_frame or poses.is_fixed(frame) or is_in_camera_view(points)
            cloud = SensorCloud(points, frame=frame, stamp=stamp)
            clouds.append(_transform_cloud(cloud, transform, pose if has_origin else None))
        return clouds


def _sample_scans(bag: Bag, topic: str, max_scans: int) -> Iterator[tuple[Any, Array]]:
    """Yields the header and the points or depths of evenly spaced scans. The next scan replaces a blank one."""
    count, is_cloud = bag.topics[topic].count, bag.topics[topic].type == CLOUD_TYPE
    indices, is_due = {int((index + 0.5) * count / max_scans) for index in range(max_scans)}, False
    for index, (_, _, data) in enumerate(show_progress(bag.read_serialised([topic]), "reading scans", count)):
        if is_due or index in indices:
            message = bag.deserialise_message(topic, data)
            with report_read_errors(f"{bag.path}: {topic}", "scan"):
                values = decode_points(message) if is_cloud else decode_depth(message)
            is_due = np.isfinite(values).sum() <= MIN_VALID_FRACTION * values.size
            if not is_due:
                yield message.header, values


def _unproject_depth(bag: Bag, topic: str, depth: Array, camera: Camera | None) -> SensorCloud:
    with report_read_errors(f"{bag.path}: {topic}", "scan"):
        if (depth > MAX_MEDIAN_DEPTH).sum() > (depth <= MAX_MEDIAN_DEPTH).sum():
            raise GazeError("the depths look like millimetres, but floating-point depth images must hold metres")
        camera = camera and camera.match_image_size(*depth.shape[::-1])
    camera = camera or read_camera(bag, topic, *depth.shape[::-1])
    if camera is None:
        raise GazeError(f"{bag.path}: the depth images on {topic} have no calibrated camera_info; give --camera")
    return SensorCloud(select_valid_points(camera.unproject_depth(depth)), camera=camera)


def _transform_cloud(cloud: SensorCloud, transform: Array, sensor_pose: Array | None) -> SensorCloud:
    points = cloud.points @ transform[:3, :3].T + transform[:3, 3]
    if sensor_pose is None:
        return replace(cloud, points=points, camera=None)
    orientation = sensor_pose[:3, :3] if cloud.camera else None  # a PointCloud2's frame need not be optical
    return replace(cloud, points=points, origin=sensor_pose[:3, 3], orientation=orientation)
