"""`shape fit` and `shape explore`, and their reports."""

import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from click.testing import CliRunner
from support import bags
from support.looks import CAMERA, TABLE, make_pose, make_solid, render_depth, render_scan
from support.tabletops import TABLE as TABLE_MESH
from support.tabletops import make_orbit_pose

from active_gaze.cli.shape import shape
from active_gaze.report.shape import build_scene_sections
from active_gaze.report.shape_exploration import build_exploration_sections, replay_scans
from active_gaze.simulator.objects import make_box
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.images import write_png
from superellipsoid_gaze import Model, Scene
from superellipsoid_gaze.planning.planner import build_object_scene
from superellipsoid_gaze.records import compute_shell_by_side

BOX = make_solid((0.04, 0.06, 0.08), (0, 0, 0.08), (0.2, 0.2))
BALL = make_solid(0.04, (0, 0.18, 0.04))
POSES = [make_pose(0.4, 0.3, 0.4, (0, 0.06, 0.05)), make_pose(-0.4, -0.1, 0.4, (0, 0.06, 0.05))]


def run_command(*arguments):
    return CliRunner().invoke(shape, list(map(str, arguments)), catch_exceptions=False)


def fit_first_parts(*arguments):
    """Each object's first part."""
    objects = json.loads(run_command("fit", *arguments, "--json").output.partition("\n")[0])["objects"]
    return sorted((body["parts"][0] for body in objects), key=lambda part: -max(part["size"]))


@pytest.fixture
def cloud(tmp_path):
    points = BOX.sample(1500, np.random.default_rng(0)) + np.random.default_rng(1).normal(0, 5e-4, (1500, 3))
    np.savetxt(tmp_path / "box.xyz", points)
    return tmp_path / "box.xyz"


def test_single_prints_one_model_as_json_or_as_a_table(cloud):
    (part,) = fit_first_parts(cloud, "--single")
    assert sorted(part["size"]) == pytest.approx(BOX.size, abs=1e-3)
    assert np.array(part["pose"])[:3, 3] == pytest.approx(BOX.centre, abs=1e-3)
    assert np.shape(part["covariance"]) == (11, 11)
    header, row = run_command("fit", cloud, "--single").output.splitlines()
    assert "Semi-axes (mm)" in header and "0.080" in row


def test_metric_shell_and_confidence_options_take_effect(cloud):
    (honest,), (narrow,) = fit_first_parts(cloud), fit_first_parts(cloud, "--confidence", 0.68)
    assert np.divide(honest["shell"], narrow["shell"]) == pytest.approx(1.97, rel=0.2)
    assert fit_first_parts(cloud, "--shell", "textbook")[0]["shell"] != honest["shell"]
    assert (
        fit_first_parts(cloud, "--single", "--metric", "D3")[0]["size"] != fit_first_parts(cloud, "--single")[0]["size"]
    )
    with pytest.raises(GazeError, match="needs --single"):
        run_command("fit", cloud, "--metric", "D3")


def test_a_depth_image_gives_the_objects_on_its_table_and_a_report(tmp_path):
    write_calibration(tmp_path / "lens.yaml", CAMERA)
    for name, solids in (("<b>things.png", [BOX, BALL]), ("bare.png", [])):
        write_png(
            tmp_path / name, np.nan_to_num(1000 * render_depth(solids, POSES[0], TABLE)).round().astype(np.uint16)
        )
    box, ball = fit_first_parts(
        tmp_path / "<b>things.png", "--camera", tmp_path / "lens.yaml", "--out", tmp_path / "out"
    )
    assert sorted(box["size"]) == pytest.approx(BOX.size, abs=0.005)
    assert np.mean(ball["size"]) == pytest.approx(0.04, abs=0.005)
    assert len(json.loads((tmp_path / "out/models.json").read_text())["objects"]) == 2
    assert "<h1>&lt;b&gt;things.png</h1>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    bare = run_command("fit", tmp_path / "bare.png", "--camera", tmp_path / "lens.yaml", "--out", tmp_path / "out")
    assert bare.output.startswith("No objects")


@pytest.mark.parametrize("suffix", [".stl", ".ply"])
def test_a_mesh_is_sampled_over_its_faces_and_millimetres_must_be_named(tmp_path, suffix):
    trimesh.creation.box((60, 100, 160)).export(path := (tmp_path / "brick").with_suffix(suffix))
    with pytest.raises(GazeError, match=r"brick.*--units"):
        run_command("fit", path)
    assert sorted(fit_first_parts(path, "--units", "mm")[0]["size"]) == pytest.approx([0.03, 0.05, 0.08], abs=0.002)


def test_bag_views_are_registered_by_tf_and_ambiguous_topics_are_listed(tmp_path):
    records = []
    for stamp, pose in enumerate(POSES, 1):
        depth = bags.make_image(stamp, render_depth([BOX], pose, TABLE), "32FC1", "eye")
        records += [
            ("/tf", bags.make_tf_message(stamp, "odom", "eye", pose)),
            ("/depth/camera_info", bags.make_camera_info(stamp, CAMERA)),
        ]
        records += [("/depth/image", depth), ("/lidar", bags.make_cloud(stamp, np.ones((3, 3)), "eye"))]
    path = bags.write_bag(tmp_path / "bag", records)
    with pytest.raises(GazeError, match=r"/depth/image.*/lidar|/lidar.*/depth/image"):
        run_command("fit", path)
    (box,) = fit_first_parts(path, "--topic", "/depth/image")
    assert np.array(box["pose"])[:3, 3] == pytest.approx(BOX.centre, abs=0.003)
    record = json.loads(run_command("fit", path, "--topic", "/depth/image", "--json").stdout)
    assert (record["frame"], record["stamp"]) == ("odom", len(POSES))


def test_bags_in_different_frames_are_refused(tmp_path):
    clouds = {frame: bags.make_cloud(1, BOX.surface(200).points, frame) for frame in ("map", "odom")}
    paths = [bags.write_bag(tmp_path / frame, [("/points", cloud)]) for frame, cloud in clouds.items()]
    with pytest.raises(GazeError, match=r"different frames \(map, odom\)"):
        run_command("fit", *paths)


def test_a_bag_takes_its_calibration_and_its_units_from_the_options(tmp_path):
    depth = render_depth([BOX], POSES[0], TABLE)
    write_calibration(tmp_path / "lens.yaml", CAMERA)
    records = [("/depth", bags.make_image(1, depth, "32FC1"))]
    records += [("/points", bags.make_cloud(1, 1000 * CAMERA.unproject_depth(depth).reshape(-1, 3), "eye"))]
    path = bags.write_bag(tmp_path / "bag", records)
    for topic, option, value in (("depth", "--camera", tmp_path / "lens.yaml"), ("points", "--units", "mm")):
        with pytest.raises(GazeError, match=f"give {option}"):
            run_command("fit", path, "--topic", topic)
        (box,) = fit_first_parts(path, "--topic", topic, option, value)
        assert sorted(box["size"]) == pytest.approx(BOX.size, abs=0.005)
    for option in (("--units", "mm"), ("--origin", 0, 0, 1)):
        with pytest.raises(GazeError, match=f"{option[0]} does not apply"):
            run_command("fit", path, "--topic", "depth", "--camera", tmp_path / "lens.yaml", *option)


def test_an_option_without_effect_is_refused(cloud, tmp_path):
    write_calibration(tmp_path / "lens.yaml", CAMERA)
    for option, value in (("--camera", tmp_path / "lens.yaml"), ("--frame", "map"), ("--most-scans", 2)):
        with pytest.raises(GazeError, match=f"{option} applies only"):
            run_command("fit", cloud, option, value)


def test_too_few_points_are_refused_with_the_file_s_name(tmp_path):
    np.savetxt(tmp_path / "few.xyz", np.random.default_rng(0).random((8, 3)))
    with pytest.raises(GazeError, match=r"^few.xyz: .*points"):
        run_command("fit", tmp_path / "few.xyz")


@pytest.mark.parametrize("command", ["fit", "explore"])
@pytest.mark.parametrize("name", ["models.json", "report.html"])
def test_a_file_of_another_type_is_refused_before_the_input_is_read(tmp_path, command, name):
    (tmp_path / name).write_text("my notes")
    with pytest.raises(GazeError, match=f"cannot write .*{name}"):
        run_command(command, tmp_path / "missing.obj", "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_a_depth_image_with_a_few_valid_pixels_gives_no_model(tmp_path):
    write_calibration(tmp_path / "lens.yaml", CAMERA.resized(640, 480))
    depth, rng = np.zeros((480, 640), np.uint16), np.random.default_rng(0)
    depth[rng.integers(480, size=100), rng.integers(640, size=100)] = rng.integers(500, 900, 100)
    write_png(tmp_path / "covered.png", depth)
    for options in ((), ("--single",)):
        with pytest.raises(GazeError, match=r"covered.png: .*0.1% of a depth image's pixels"):
            run_command("fit", tmp_path / "covered.png", "--camera", tmp_path / "lens.yaml", *options)


def test_fitting_a_cloud_imports_nothing_heavy(cloud):
    program = "import sys; from active_gaze.cli.shape import shape; shape(standalone_mode=False); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program, "fit", cloud], capture_output=True, text=True, check=True)
    assert not {"torch", "plotly", "trimesh", "rosbags", "rclpy", "cv2"} & set(result.stdout.split())


def test_the_shell_is_given_for_each_side():
    covariance = np.diag([1e-4, *10 * [1e-12]])
    covariance[8, 8] = 1e-4
    covariance[0, 8] = covariance[8, 0] = -1e-4  # the +x face is known; the box may be longer behind it
    shell = compute_shell_by_side(Model(BOX.size, BOX.exponents, BOX.pose, covariance), 0.95)
    assert shell.argmax() == 3
    assert shell[3] == pytest.approx(1.96 * 0.02, rel=0.02)
    assert shell[0] < 0.1 * shell[3]


@pytest.mark.parametrize(
    ("options", "seed_count"), [((), 1), (("--strategy", "peak"), 5), (("--robot", "mobile_base"), 1)]
)
def test_explore_stops_by_itself_with_a_true_model(tmp_path, options, seed_count):
    """The stop rule of `peak` thresholds a noisy ratio, so the view count of a single run varies with rounding."""
    trimesh.creation.box((0.06, 0.1, 0.16)).export(tmp_path / "brick.obj")
    view_counts = []
    for seed in range(seed_count):
        lines = run_command("explore", tmp_path / "brick.obj", "--seed", seed, *options).output.splitlines()
        figures = dict(line.split(": ") for line in lines if ": " in line)
        view_counts.append(int(figures["Views"]))
        assert figures["Stopped"]
        assert float(figures["Median distance from the true surface"].removesuffix(" mm")) < 1.5
    assert min(view_counts) >= 2
    assert np.median(view_counts) <= 8


def test_the_mannequin_is_explored_as_many_parts_and_reported(tmp_path):
    run_command("explore", "--out", tmp_path)
    objects = json.loads((tmp_path / "models.json").read_text())["objects"]
    assert 9 <= sum(len(body["parts"]) for body in objects) <= 14
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<figure>") == 7


def test_the_report_shows_the_shell_thinning_even_if_the_first_view_was_empty():
    scans = [
        render_scan([], POSES[0], TABLE),
        *(render_scan([BOX], pose, TABLE) for pose in (make_pose(0.5, 0, 0.1), POSES[1])),
    ]
    sections = {
        section.title: section for section in build_exploration_sections(replay_scans(scans[1:]), 0.95, "enough")
    }
    first, second = (float(row[2]) for row in sections["The shell, view by view"].table[1:])
    assert second < first / 2
    assert "enough" in sections["The shell, view by view"].text
    assert len(build_exploration_sections(replay_scans(scans), 0.95, "enough")) == len(sections)
    assert [section.title for section in build_scene_sections(Scene(), 0.95)] == ["Models"]


def test_the_uncertainty_image_is_higher_on_the_far_side():
    (step,) = replay_scans([render_scan([BOX], make_pose(0.5, 0, 0.15), TABLE)])
    scene = build_object_scene(step.scene.parts, step.scene.scans)
    near, _, far, _, _ = np.hsplit(np.array(build_scene_sections(scene, 0.95)[1].figures[0].data[0].customdata), 5)
    assert np.nanmedian(far) > 2 * np.nanmedian(near)


def test_a_label_image_and_a_workspace_choose_the_objects(tmp_path):
    pose, camera = make_orbit_pose(0.3, 0.7, 0.7), RANGE_CAMERA
    depth = World(None, [TABLE_MESH, make_box((0.08, 0.2, 0.08)).move_base_to(TABLE_TOP)]).depth(camera, pose)
    world_points = camera.unproject_depth(depth) @ pose[:3, :3].T + pose[:3, 3]
    labels = np.where(world_points[..., 2] > TABLE_TOP[2] + 0.004, 1 + (world_points[..., 1] > 0), 0)
    write_png(tmp_path / "depth.png", np.nan_to_num(1000 * depth).round().astype(np.uint16))
    write_png(tmp_path / "labels.png", labels.astype(np.uint8))
    calibration = {"image_width": camera.width, "image_height": camera.height, "distortion_coefficients": []}
    (tmp_path / "camera.yaml").write_text(json.dumps(calibration | {"camera_matrix": camera.matrix.ravel().tolist()}))
    arguments = ["fit", tmp_path / "depth.png", "--camera", tmp_path / "camera.yaml", "--json"]
    arguments += ["--labels", tmp_path / "labels.png"]
    for options, count in (([], 2), (["--workspace", 0, -1, 0, 1, 1, 2], 1)):
        result = CliRunner().invoke(shape, list(map(str, arguments + options)), catch_exceptions=False)
        assert len(json.loads(result.stdout)["objects"]) == count
