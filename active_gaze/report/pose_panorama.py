"""The report section that shows a map's panorama, its coverage, and the located frames on it."""

import base64
import math
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
import plotly.graph_objects as go

from active_gaze.report.page import BLUE, ORANGE, RED, Section, escape_figure_text
from active_gaze.report.pose import subsample_evenly
from gaze_common.arrays import Array
from gaze_common.formats.images import encode_png
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.calibration.coverage import find_coverage_gaps
from pan_tilt_pose.maps.export import stitch_keyframes
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.method import AlignedMethod
from pan_tilt_pose.results import FrameResult, get_column

PANORAMA_WIDTH = 1400  # pixels
PLOT_WIDTH, MAX_PLOT_HEIGHT, PLOT_MARGINS = 1000, 560, 110  # CSS pixels
MAX_REGION_COUNT = 6  # of an atlas, that are drawn: those with most frames


def make_panorama_sections(pose_map: PoseMap | Atlas, frames: Sequence[FrameResult]) -> list[Section]:
    """A section for the map, or for each visited region of an atlas. Only `aligned` maps store images."""
    maps = pose_map.maps if isinstance(pose_map, Atlas) else {"": pose_map}
    counts = Counter(frame.region for frame in frames if frame.accepted)
    text = (
        "The keyframes stitched on the map's angles; blank areas are not covered. The path joins consecutive accepted "
        "frames. Crosses mark any thin coverage, where the survey needs more views."
    )
    return [
        Section(
            f"Panorama of {name}" if name else "Panorama", text, [_plot_panorama(method.keyframe_map, frames, name)]
        )
        for name in [name for name, _ in counts.most_common(MAX_REGION_COUNT)] or list(maps)[:1]
        if isinstance(method := maps[name].estimator, AlignedMethod)
    ]


def _plot_panorama(keyframe_map: KeyframeMap, frames: Sequence[FrameResult], region: str) -> go.Figure:
    stitched, rig = stitch_keyframes(keyframe_map, PANORAMA_WIDTH), keyframe_map.rig
    height, width = stitched.image.shape
    centre = stitched.corners[:, 0].mean()

    def add_points(labels: Array, **style: object) -> None:
        pans = np.degrees(centre + wrap_angle(labels[:, 0] - centre))
        figure.add_scatter(x=pans, y=np.degrees(labels[:, 1]), **style)

    (left, top), (right, bottom) = np.degrees(stitched.corners)
    axis = {"showgrid": False, "zeroline": False, "constrain": "domain"}
    figure = go.Figure(
        layout={
            "xaxis": {"title": "pan (°)", "range": [left, right], **axis},
            "yaxis": {"title": "tilt (°)", "range": [bottom, top], "scaleanchor": "x", **axis},
            "height": PLOT_MARGINS + min(PLOT_WIDTH * height // width, MAX_PLOT_HEIGHT),
            "showlegend": True,
        }
    )
    png = encode_png(cv2.merge([stitched.image] * 3 + [255 * stitched.is_covered.astype(np.uint8)]))
    box = {"x": left, "y": top, "sizex": abs(right - left), "sizey": abs(top - bottom), "xref": "x", "yref": "y"}
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    figure.add_layout_image(source=source, sizing="stretch", layer="below", **box)

    marker = {"color": BLUE, "size": 7, "line": {"color": "white", "width": 1}}
    add_points(rig.to_labels(keyframe_map.orientations), name="keyframes", mode="markers", marker=marker)
    if len(gaps := find_coverage_gaps(rig, keyframe_map.orientations)):
        add_points(
            gaps, name="thin coverage", mode="markers", marker={**marker, "color": RED, "symbol": "x", "size": 11}
        )
    shown = [frames[index] for index in subsample_evenly(len(frames))]
    is_located = np.array([frame.accepted and frame.region == region for frame in shown])
    if is_located.any():
        path = np.where(is_located[:, None], get_column(shown, "estimate"), np.nan)
        offsets = wrap_angle(path[:, 0] - centre)
        seams = 1 + np.flatnonzero(np.abs(np.diff(offsets)) > math.pi)  # the line stops at the panorama's edge
        names = np.insert(np.array([escape_figure_text(frame.name) for frame in shown], object), seams, "")
        style = {"line": {"color": ORANGE, "width": 1.5}, "marker_size": 4, "text": names.tolist()}
        mode = "markers" if shown[0].stamp is None else "lines+markers"
        add_points(np.insert(path, seams, np.nan, axis=0), name="located frames", mode=mode, **style)
    return figure
