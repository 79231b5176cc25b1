from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import bags

from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.clouds import decode_points
from gaze_common.messages.fields import (
    decode_camera_info,
    decode_planar_pose,
    decode_pose,
    get_joint_angles,
    is_rectified,
)
from gaze_common.rotations import compute_head_rotation, make_pose_matrix

CAMERA = Camera(640, 480, 500.0, 510.0, 320.0, 240.0, (-0.2, 0.1, 0.0, 0.0, 0.0))
POINTS = np.arange(1.0, 19.0).reshape(2, 3, 3)


def make_cloud(formats, offsets, point_step, padding=0, order="<", points=POINTS):
    layout = {"names": list("xyz"), "formats": [order + f for f in formats], "offsets": offsets, "itemsize": point_step}
    records = np.zeros(points.shape[:2], layout)
    records["x"], records["y"], records["z"] = np.moveaxis(points, 2, 0)
    types = [{"i2": 3, "f4": 7, "f8": 8}[name] for name in formats]
    return SimpleNamespace(
        fields=[SimpleNamespace(name=n, offset=o, datatype=t) for n, o, t in zip("xyz", offsets, types, strict=True)],
        height=len(points),
        width=points.shape[1],
        point_step=point_step,
        row_step=points.shape[1] * point_step + padding,
        is_bigendian=order == ">",
        is_dense=True,
        data=b"".join(row.tobytes() + b"\xff" * padding for row in records),
    )


@pytest.mark.parametrize(
    "message",
    [
        make_cloud(["f4"] * 3, [0, 4, 8], 32),
        make_cloud(["f8", "i2", "f4"], [9, 0, 3], 19),
        make_cloud(["f4"] * 3, [0, 4, 8], 16, padding=5),
        make_cloud(["f4"] * 3, [0, 4, 8], 12, order=">"),
    ],
    ids=["trailing padding", "mixed types out of order", "padded rows", "big-endian"],
)
def test_any_layout_gives_the_same_points(message):
    np.testing.assert_array_equal(decode_points(message), POINTS.reshape(-1, 3))


def test_points_without_a_return_are_dropped_even_from_a_dense_cloud():
    points = np.array([[[0, 0, 1], [np.nan, 0, 1], [0, np.inf, 1], [0, 0, 0]]])
    assert decode_points(make_cloud(["f4"] * 3, [0, 4, 8], 12, points=points)).tolist() == [[0, 0, 1]]
    assert decode_points(make_cloud(["f4"] * 3, [0, 4, 8], 12, points=points[:, :0])).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"height": 3}, "do not hold"), ({"fields": []}, "no numeric field x"), ({"width": 10**9}, "limit")],
)
def test_invalid_clouds_are_refused(change, cause):
    with pytest.raises(GazeError, match=cause):
        decode_points(SimpleNamespace(**vars(make_cloud(["f4"] * 3, [0, 4, 8], 12)) | change))


def test_camera_info_is_cropped_and_binned():
    assert decode_camera_info(bags.make_camera_info(0, CAMERA)) == CAMERA
    assert decode_camera_info(bags.make_camera_info(0, CAMERA), rectified=True).distortion == ()
    assert decode_camera_info(replace(bags.make_camera_info(0, CAMERA), k=np.zeros(9))) is None
    window = decode_camera_info(bags.make_camera_info(0, CAMERA, binning=2, roi=(100, 40, 400, 300)))
    assert (window.width, window.height, window.fx, window.cx, window.cy) == (200, 150, 250, 109.75, 99.75)


def test_poses():
    matrix = make_pose_matrix(compute_head_rotation(2.0, 0.1), [1, 2, 3])
    np.testing.assert_allclose(decode_pose(bags.make_pose(matrix)), matrix, atol=1e-12)
    assert decode_planar_pose(bags.make_pose(matrix)) == pytest.approx((1, 2, 2.0))
    unset = replace(bags.make_pose(matrix), orientation=SimpleNamespace(x=0, y=0, z=0, w=0))
    with pytest.raises(GazeError, match="quaternion"):
        decode_pose(unset)


def test_joints_are_found_by_name_or_not_at_all():
    assert get_joint_angles(bags.make_joint_state(0, [1, 2, 3], "cba"), "ab").tolist() == [3, 2]
    for positions, names in (([1, 2], "ac"), ([], "ab"), ([1, np.nan], "ab")):
        assert get_joint_angles(bags.make_joint_state(0, positions, names), "ab") is None


@pytest.mark.parametrize("transport", ["", "/compressed", "/compressedDepth"])
def test_only_the_image_topics_base_name_marks_it_rectified(transport):
    assert is_rectified("/camera/image_rect_color" + transport)
    assert not is_rectified("/rect_cam/image_raw" + transport)
