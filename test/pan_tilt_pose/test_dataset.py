import numpy as np
import pytest
from support import bags

from gaze_common.bags.reader import Bag
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.images import write_png
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.dataset_folder import DatasetWriter
from pan_tilt_pose.recording import Sources, find_joints

ANGLES = np.radians([[-12.5, 3], [20, -4.25]])
TABLE = "file,pan_deg,tilt_deg\na.png,-12.5,3\nsüd/b 1.png,20,-4.25\n"
VARIANTS = {
    "plain": TABLE.encode(),
    "Excel, UTF-8": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel, German": "sep=;\r\nfile;pan_deg;tilt_deg\r\na.png;-12,5;3\r\nsüd\\b 1.png;20;-4,25\r\n;;\r\n".encode(
        "cp1252"
    ),
    "Excel, Unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "titled": f"Survey of the lab,,\n\n{TABLE}\n# done\n".encode(),
    "decomposed accents": TABLE.replace("ü", "u\N{COMBINING DIAERESIS}").encode(),
    "numpy": f"# {TABLE}".encode(),
    "quoted": b'"file","pan_deg","tilt_deg"\n"a.png","-12,5","3"\n"s\xc3\xbcd/b 1.png","20","-4,25"',
    "typed": "Tilt (°), Note, File name, Pan\n+3°, , a.png , \u221212.5°\n-4.25, dim, süd/b 1.png, 2e1\n".encode(),
    "aligned": 'file   pan tilt\na.png  -12.5  3\n"süd/b 1.png"  20  -4.25\n'.encode(),
    "note on two lines": 'file,pan,tilt,note\na.png,-12.5,3,"door\nopen"\nsüd/b 1.png,20,-4.25\n'.encode(),
    "radians": "file,pan_rad,tilt_rad\na.png,{},{}\nsüd/b 1.png,{},{}\n".format(*ANGLES.ravel()).encode(),
}


def make_image(value):
    return np.full((6, 8), value, np.uint8)


@pytest.fixture
def directory(tmp_path):
    write_png(tmp_path / "a.png", make_image(1))
    write_png(tmp_path / "süd/b 1.png", make_image(2))
    return tmp_path


def load_table(directory, table):
    (directory / "poses.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    return load_dataset(directory)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_of_the_table_gives_the_same_views(directory, variant):
    dataset = load_table(directory, VARIANTS[variant])
    np.testing.assert_allclose(dataset.angles, ANGLES)
    assert [image[0, 0] for image in dataset.images()] == [1, 2]
    assert dataset.camera is None and dataset.positions is None


@pytest.mark.parametrize("cell", ['"# 1.png"', "# 1.png"])
def test_file_name_that_starts_like_a_comment_is_a_row(directory, cell):
    (directory / "a.png").rename(directory / "# 1.png")
    dataset = load_table(directory, TABLE.replace("a.png", cell) + "# old.png,1,2\n")
    np.testing.assert_allclose(dataset.angles, ANGLES)


def test_positions_are_in_metres(directory):
    assert load_table(directory, "file,pan,tilt,y (cm),x_m\na.png,0,0,50,2\n").positions.tolist() == [[2, 0.5]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-12.5", "-12,5", "line 2: 4 cells under 3 headings"),
        ("-12.5", "", "line 2: pan_deg is empty"),
        (",-4.25", "", "line 3: tilt_deg is empty"),
        ("-12.5", "12.Mai", "line 2: pan_deg is '12.Mai', not a number"),
        ("-12.5", "nan", "line 2: pan_deg is nan, which is out of range"),
        ("-12.5", "-12500", "line 2: .*out of range"),
        ("-4.25", '"4,250"', "line 3: tilt_deg is '4,250'"),
        ("tilt_deg\na.png,-12.5,3", 'tilt_deg,note\na.png,-12.5,3,"door', "line 2: a quotation mark is never closed"),
        ("a.png", "c.png", "line 2: there is no image 'c.png'"),
        ("süd/b 1.png", "a.png", "line 3: a.png is already on line 2"),
        ("tilt_deg", "pitch", "no header line"),
        ("tilt_deg", "tilt_deg,pan_rad", "line 1: both"),
        ("tilt_deg", "tilt_deg,x_m", "line 1: positions need both"),
        (TABLE[21:], "", "lists no images"),
    ],
)
def test_table_errors_name_the_line_and_cause(directory, old, new, cause):
    with pytest.raises(GazeError, match=f"poses.csv: .*{cause}"):
        load_table(directory, TABLE.replace(old, new))


def test_labels_that_look_like_radians_are_refused_without_evidence_of_degrees(directory):
    table = "file,pan_deg,tilt_deg\na.png,-0.52,0.1\nsüd/b 1.png,3.14,0\n"
    with pytest.raises(GazeError, match="look like radians"):
        load_table(directory, table)
    assert load_table(directory, table.replace("3.14", "3.14°")).angles[1, 0] == np.radians(3.14)
    (directory / "sweep.json").touch()  # the collector wrote them
    assert load_table(directory, table).angles[1, 0] == np.radians(3.14)
    (directory / "sweep.json").unlink()
    write_calibration(directory / "camera.yaml", Camera.from_fov(8, 6, np.radians(4)))
    assert load_table(directory, table).angles[1, 0] == np.radians(3.14)


def test_sizes_must_agree(directory):
    write_calibration(directory / "camera.yaml", Camera.from_fov(80, 60, 1.0))
    assert load_table(directory, TABLE).camera.fx == pytest.approx(Camera.from_fov(8, 6, 1.0).fx)
    write_png(directory / "süd/b 1.png", make_image(2).T)
    with pytest.raises(GazeError, match=r"b 1\.png: the image is 6x8, but the first of the data set is 8x6"):
        list(load_dataset(directory).images())
    write_calibration(directory / "camera.yaml", Camera.from_fov(160, 80, 1.0))
    with pytest.raises(GazeError, match=r"camera\.yaml: the calibration is for 160x80 images, not 8x6"):
        load_dataset(directory)


def test_a_directory_is_resumed_without_losing_a_file(tmp_path):
    DatasetWriter(tmp_path).add(make_image(1), ANGLES[0])
    (tmp_path / "00001.png").write_text("someone else's")
    writer = DatasetWriter(tmp_path)
    np.testing.assert_allclose(writer.angles, ANGLES[:1])
    writer.add(make_image(2), ANGLES[1])
    with pytest.raises(GazeError, match="labels"):
        writer.add(make_image(3), [np.nan, 0])
    np.testing.assert_allclose(load_dataset(tmp_path).angles, ANGLES)
    assert [image[0, 0] for image in load_dataset(tmp_path).images()] == [1, 2]
    assert (tmp_path / "00001.png").read_text() == "someone else's"


def make_sweep_records(pan_deg, delay=0.0, clock=0.0):
    """Three seconds of a head whose frames' pixels are its pan in degrees."""
    for stamp in np.arange(100, 103, 0.02):
        yield "/joint_states", bags.make_joint_state(stamp, [0.3], ["wheel"])
        yield (
            "/joint_states",
            bags.make_joint_state(stamp, np.radians([5, pan_deg(stamp - 100)]), ["ptu_tilt", "ptu_pan"]),
        )
        yield "/image", bags.make_image(stamp + clock, make_image(pan_deg(stamp - 100 - delay)))


def compute_stepped_pan(time):
    return np.interp(time, [0.6, 1.0, 1.6, 2.0], [10, 30, 30, 50])


@pytest.mark.parametrize("delay", [0.0, 0.3])
def test_a_bag_gives_one_view_per_stationary_interval_despite_camera_latency(tmp_path, delay):
    camera = Camera.from_fov(8, 6, 1.0)
    dataset = load_dataset(
        bags.write_bag(
            tmp_path / "bag",
            [*make_sweep_records(compute_stepped_pan, delay), ("/camera_info", bags.make_camera_info(0, camera))],
        )
    )
    np.testing.assert_allclose(np.degrees(dataset.angles), [[10, 5], [30, 5], [50, 5]])
    assert [image[0, 0] for image in dataset.images()] == [10, 30, 50]
    assert dataset.camera == camera


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (lambda: make_sweep_records(lambda time: 10 + 2 * time), "every frame was taken in motion"),
        (lambda: make_sweep_records(compute_stepped_pan, clock=1000), "one clock"),
        (lambda: [*make_sweep_records(compute_stepped_pan), *make_sweep_records(compute_stepped_pan)], "jump back"),
    ],
)
def test_bags_without_valid_labels_are_refused(tmp_path, records, cause):
    with pytest.raises(GazeError, match=cause):
        load_dataset(bags.write_bag(tmp_path / "bag", records()))


def test_a_bag_without_joint_states_is_refused_if_a_joint_is_named(tmp_path):
    records = (record for record in make_sweep_records(compute_stepped_pan) if record[0] == "/image")
    with pytest.raises(GazeError, match="needs the head's JointState"):
        load_dataset(bags.write_bag(tmp_path / "bag", records), Sources(pan_joint="yaw"))


@pytest.mark.parametrize(
    ("names", "sources", "expected"),
    [
        ("shoulder_pan_joint head_pan_joint head_tilt_joint", {}, ("head_pan_joint", "head_tilt_joint")),
        ("HeadYaw HeadPitch", {}, ("HeadYaw", "HeadPitch")),
        ("a_pan a_tilt b_pan b_tilt", {"pan_joint": "b_pan"}, ("b_pan", "b_tilt")),
        ("j1 j2", {"pan_joint": "j2", "tilt_joint": "j1"}, ("j2", "j1")),
        ("a_pan a_tilt b_pan b_tilt", {}, "a_pan with a_tilt, b_pan with b_tilt"),
        ("j1 j2", {}, "--pan-joint and --tilt-joint: /joints has j1, j2"),
    ],
)
def test_joints_are_found_or_listed(tmp_path, names, sources, expected):
    with Bag(bags.write_bag(tmp_path / "bag", [("/joints", bags.make_joint_state(1, [], names.split()))])) as bag:
        if isinstance(expected, tuple):
            assert find_joints(bag, ["/joints"], Sources(**sources)).names == expected
        else:
            with pytest.raises(GazeError, match=expected):
                find_joints(bag, ["/joints"], Sources(**sources))


def test_a_head_is_found_after_many_messages_of_other_joints(tmp_path):
    states = [bags.make_joint_state(1, [0], ["wheel"])] * 250 + [bags.make_joint_state(2, [0, 0], ["pan", "tilt"])]
    with Bag(bags.write_bag(tmp_path / "bag", [("/joints", state) for state in states])) as bag:
        assert find_joints(bag, ["/joints"], Sources()).names == ("pan", "tilt")


def test_the_head_of_a_real_robot_is_found(public_data):
    with Bag(public_data / "bags/joint_states_indexed.bag") as bag:
        assert find_joints(bag, ["/joint_states"], Sources()).names == ("head_pan_joint", "head_tilt_joint")


@pytest.mark.parametrize("zooms", [(0.0, 0.0, 0.5, 1.0), (0.3, 0.3, 0.3, 0.3)])
def test_a_bag_gives_a_view_for_each_zoom_setting_of_a_rest(tmp_path, zooms):
    names, records = ("head_pan_joint", "head_tilt_joint", "head_zoom_joint"), []
    for index in range(40):
        stamp, view = 100 + index / 10, index // 10
        records.append(("/joint_states", bags.make_joint_state(stamp, (0.2 * (view > 0), 0, zooms[view]), names)))
        records.append(("/image", bags.make_image(stamp, np.full((4, 4), view, np.uint8))))
    dataset = load_dataset(bags.write_bag(tmp_path / "bag", records))
    if len(set(zooms)) == 1:
        assert dataset.zooms is None and len(dataset.names) == 2
    else:
        assert [image[0, 0] for image in dataset.images()] == [0, 1, 2, 3]
        assert np.c_[dataset.angles[:, 0], dataset.zooms] == pytest.approx(np.c_[(0, 0.2, 0.2, 0.2), zooms])
