"""The Python names and keywords that the documentation of release 0.1.0 shows. Users' programs depend on them.

If a test here fails, restore the name. A later release only adds to the table.
"""

import inspect
from pkgutil import resolve_name

import pytest

SHAPE_MEMBERS = """size exponents pose centre surface(count) sample(count,rng) mesh() project(points) nearest(points)
    distance(points) gauge(points) normals(points) cast(origin,rays)"""

# For each module or class, its members. Parentheses hold the leading parameters, then after "*" any other keywords.
DOCUMENTED_NAMES = {
    "active_gaze.scan_files": "read_scans(*,sources) ScanSources(*,topic,frame,pose_topic,most_scans)",
    "active_gaze.simulator.stage": "COLOUR_CAMERA RANGE_CAMERA FIRST_RANGE_POSE head_pose() within_reach()",
    "active_gaze.simulator.world:World": "staged() colour() depth()",
    "gaze_common.camera": "Camera",
    "gaze_common.errors": "GazeError",
    "pan_tilt_pose": "train(dataset,method) Tracker(pose_map) Gate() Estimate PoseMap",
    "pan_tilt_pose:Estimate": """accepted reason pan tilt covariance ambiguous belief region position
        position_covariance""",
    "pan_tilt_pose:Gate": "update(estimate,reckoned,stamp) reset()",
    "pan_tilt_pose:PoseMap": "load() save() summary() locate(image,prior) extract() warm_up() frame_size",
    "pan_tilt_pose:Tracker": "update(image,reckoned,stamp)",
    "pan_tilt_pose.atlas": "open_map(path) Atlas",
    "pan_tilt_pose.atlas:Atlas": "locate(image,prior)",
    "pan_tilt_pose.coding:Belief": "axes probabilities",
    "pan_tilt_pose.dataset": "load_dataset(path) Dataset(names,angles,images,camera,positions)",
    "pan_tilt_pose.dataset_folder:DatasetWriter": "add()",
    "pan_tilt_pose.evaluation": "evaluate()",
    "pan_tilt_pose.gate": "GateConfig(*,backlash,drift,motion_error,odometry_error,max_delay,joint_timeout)",
    "pan_tilt_pose.learning.learner": "learned_path()",
    "pan_tilt_pose.learning.learner:Learner": "resume() learn() refresh()",
    "pan_tilt_pose.learning.retrain": "with_new_network()",
    "pan_tilt_pose.nodes.messages": "estimate_of() fused_of()",
    "pan_tilt_pose.pose:Fused": """pan tilt covariance accepted reason calibrated offset slip fault region position
        position_covariance""",
    "pan_tilt_pose.recording": "Sources(*,image_topic,pan_joint)",
    "pan_tilt_pose.results": "errors_deg()",
    "pan_tilt_pose.stream:StreamGate": "add_joint_state() update()",
    "superellipsoid_gaze": """Scan(points,origin,*,sigma,orientation,camera,pose_covariance)
        Superellipsoid(size,exponents,pose) Plane(normal,offset) FreeSpace(scans) Sensor(*,min_range,max_range)
        fit(scans,*,metric,shell,support,free_space,start) describe(shape,scans) fit_parts(scans)
        fit_scene(scans,previous) next_view() warm_up() Planner(*,sensor) PlanOptions(*,strategy) HeadLimits
        Arm(shoulder,reach,standoff,clearance) MobileBase(height,limits,standoff,clearance)
        FixedHead(base,mount,limits)""",
    "superellipsoid_gaze:Superellipsoid": SHAPE_MEMBERS,
    "superellipsoid_gaze:Model": f"""{SHAPE_MEMBERS} covariance caveat poorly_described uncertainty(points)
        shell(points,confidence,whole_surface) mean_uncertainty() uncertainty_image(camera,pose)
        confidence_ellipsoid(confidence)""",
    "superellipsoid_gaze:Scene": "support objects parts",
    "superellipsoid_gaze:Body": "id part_ids parts",
    "superellipsoid_gaze:Planner": "plan(scene) refuse(pose) skip(pose)",
    "superellipsoid_gaze:Plan": "index pose reason gains unseen uncertainty",
    "superellipsoid_gaze:Arm": "candidates(scene,sensor)",
    "superellipsoid_gaze:MobileBase": "candidates() posture(view,start)",
    "superellipsoid_gaze:FixedHead": "candidates() angles(view)",
    "superellipsoid_gaze.planning.frames": "scan_of_depth()",
    "superellipsoid_gaze.records": "PART scene_record(scene)",
}


@pytest.mark.parametrize("path", DOCUMENTED_NAMES)
def test_documented_names_and_keywords_exist(path):
    if ".nodes." in path:
        pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")
    owner = resolve_name(path)
    for entry in DOCUMENTED_NAMES[path].split():
        name, is_callable, parameter_list = entry.removesuffix(")").partition("(")
        assert hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ()), name
        if is_callable:
            parameters = [key for key in inspect.signature(getattr(owner, name)).parameters if key != "self"]
            leading, _, keywords = (text.replace(",", " ").split() for text in parameter_list.partition("*"))
            assert parameters[: len(leading)] == leading, name
            assert set(keywords) <= set(parameters), name
