"""The gate's result for RViz: the corrected direction, the reckoned one, and the covariance."""

from collections.abc import Sequence

from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import MarkerArray

from gaze_common.nodes.markers import make_marker_message
from gaze_common.nodes.messages import make_header, make_point_message
from pan_tilt_pose.directions import compute_direction_shapes
from pan_tilt_pose.pose import Fused


def make_direction_markers(frame: str, fused: Fused, label_signs: Sequence[int]) -> MarkerArray:
    head, markers = make_header(0.0, frame), []  # stamp 0: RViz need not wait for tf
    for shape in compute_direction_shapes(fused, label_signs):
        fields = {"points": list(map(make_point_message, shape.points)), "color": ColorRGBA(**shape.colour)}
        markers.append(make_marker_message(head, shape.namespace, 0, shape.marker_type, shape.scale, **fields))
    return MarkerArray(markers=markers)
