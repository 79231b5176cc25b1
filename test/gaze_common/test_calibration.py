import cv2
import numpy as np
import pytest

from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import read_calibration, write_calibration

CAMERA = Camera(640, 480, 500.5, 510.0, 320.0, 240.0, (-0.2, 0.001, 0.0, 0.0, 0.0))
TEXT = """image_width: 640
image_height: 480
camera_name: Büro
camera_matrix:
  rows: 3
  cols: 3
  data: [500.5, 0, 320, 0, 510, 240, 0, 0, 1]
distortion_coefficients:
  data: [-0.2, 1e-3, 0, 0, 0]
"""
VARIANTS = {
    "plain": TEXT.encode(),
    "Notepad": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": TEXT.encode("utf-16"),
    "Windows code page": TEXT.encode("cp1252"),
    "tabs": TEXT.replace("  ", "\t").encode(),
    "OpenCV": ("%YAML:1.0\n---\n" + TEXT.replace("matrix:", "matrix: !!opencv-matrix")).encode(),
    "pasted": TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "quoted": TEXT.replace("640", '"640"').encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_camera(tmp_path, variant):
    (tmp_path / "camera.yaml").write_bytes(VARIANTS[variant])
    assert read_calibration(tmp_path / "camera.yaml") == CAMERA


@pytest.mark.parametrize("camera", [CAMERA, Camera(64, 48, 30.0, 30.0, 31.5, 23.5, (1e-9, 0, 0, 0), "equidistant")])
def test_round_trip(tmp_path, camera):
    write_calibration(tmp_path / "camera.yaml", camera)
    assert read_calibration(tmp_path / "camera.yaml") == camera


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("500.5", "500,5", "line 7: camera_matrix has 10 numbers"),
        ("500.5", "5OO", "line 7: '5OO' in camera_matrix is not a number"),
        ("500.5", "0", "uncalibrated"),
        ("500.5", "-500", "positive"),
        ("320, 0, 510, 240, 0, 0", "0, 0, 510, 0, 320, 240", "should read fx, 0, cx"),
        ("0, 1]", "0, 1", "line 8"),
        ("image_height: 480", "", "image_height is missing"),
        ("image_height", "image_width", "line 2: image_width is given twice"),
        ("camera_name", "distortion_model", "none of plumb_bob"),
        ("500.5, 0,", "500.5, 9,", "skew of 9"),
        ("1e-3, 0, 0, 0", "1e-3, 0, 0", "4 distortion coefficients are ambiguous"),
        ("camera_name", "xi", "omnidirectional"),
        ("Büro", "&a [*a]", "aliases expand"),
        ("Büro", "&a0 x" + "".join(f"\nk{i}: &a{i + 1} [*a{i}, *a{i}]" for i in range(40)), "aliases expand"),
        ("Büro", "x" * 200_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_cause(tmp_path, old, new, cause):
    (tmp_path / "camera.yaml").write_bytes(TEXT.replace(old, new).encode())
    with pytest.raises(GazeError, match=f"camera.yaml: .*{cause}"):
        read_calibration(tmp_path / "camera.yaml")


@pytest.mark.parametrize(
    ("line", "model"),
    [
        ("distortion_model: fisheye", "equidistant"),
        ("camera_model: equidistant", "equidistant"),
        ("camera_model: plumb_bob", "plumb_bob"),
        ("fisheye_model: 1", "equidistant"),
        ("fisheye_model: 0", "plumb_bob"),
    ],
)
def test_other_tools_names_for_the_model_are_understood(tmp_path, line, model):
    (tmp_path / "camera.yaml").write_bytes((TEXT.replace("0, 0, 0]", "0, 0]") + line).encode())
    assert read_calibration(tmp_path / "camera.yaml").model == model


@pytest.mark.parametrize("suffix", ["xml", "yml"])
@pytest.mark.parametrize("camera", [CAMERA, Camera(64, 48, 30.0, 30.0, 31.5, 23.5, (0.1, 0, 0.2, 0), "equidistant")])
def test_files_of_opencvs_file_storage(tmp_path, suffix, camera):
    storage = cv2.FileStorage(str(path := tmp_path / f"out_camera_data.{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Thu Jan  7 09:00:00 2027")
    storage.write("image_Width", camera.width)
    storage.write("image_Height", camera.height)
    storage.writeComment("flags: +fix_skew")
    storage.write("fisheye_model", int(camera.model == "equidistant"))
    storage.write("Camera_Matrix", camera.matrix)
    storage.write("Distortion_Coefficients", np.array([camera.distortion]).T)
    storage.release()
    assert read_calibration(path) == camera


def test_file_of_opencvs_interactive_calibration(tmp_path):
    storage = cv2.FileStorage(str(path := tmp_path / "cameraParameters.xml"), cv2.FILE_STORAGE_WRITE)
    storage.write("cameraMatrix", CAMERA.matrix)
    storage.write("dist_coeffs", np.array([CAMERA.distortion]))
    storage.release()
    path.write_text(path.read_text().replace("<cameraM", "<cameraResolution>\n640 480</cameraResolution><cameraM"))
    assert read_calibration(path) == CAMERA


@pytest.mark.parametrize("name", ["ost.txt", "left.txt", "camera.ini"])
def test_ini_file_of_older_ros_tools(tmp_path, name):
    lens = "[narrow_stereo/left]\n\ncamera matrix\n500.5 0 320\n0 510 240\n0 0 1\n\ndistortion\n-0.2 0.001 0 0 0\n"
    text = f"# oST version 5.0 parameters\n[image]\n\nwidth\n640\n\nheight\n480\n\n{lens}\nrectification\n1 0 0\n"
    (path := tmp_path / name).write_text(text)
    assert read_calibration(path) == CAMERA
    path.write_text(text + lens)  # a stereo pair
    with pytest.raises(GazeError, match="camera_matrix is given twice"):
        read_calibration(path)


def test_real_files(public_data):
    cameras = {path.stem: read_calibration(path) for path in (public_data / "calibration").iterdir()}
    assert (cameras["usb_cam"].fx, cameras["usb_cam"].distortion[0]) == (438.783367, -0.361976)
    assert cameras["interbotix_lifecam"].width == 320
