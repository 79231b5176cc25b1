"""`active-gaze pose`: where the head points."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaze_common.errors import GazeError
from gaze_common.outputs import FileType, check_output, lock_output

if TYPE_CHECKING:
    from pan_tilt_pose.atlas import Atlas
    from pan_tilt_pose.maps.pose_map import PoseMap
    from pan_tilt_pose.pose import Estimate

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
BAG_OPTIONS = (
    click.option("--image-topic", metavar="TOPIC", help="In a bag: the camera's images, if there are several."),
    click.option("--joint-topic", metavar="TOPIC", help="In a bag: the head's JointState, if there are several."),
    click.option("--pan-joint", metavar="NAME", help="In a bag: the pan joint, if its name is ambiguous."),
    click.option("--tilt-joint", metavar="NAME", help="In a bag: the tilt joint, if its name is ambiguous."),
)


def add_bag_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(BAG_OPTIONS):
        command = option(command)
    return command


@click.group()
def pose() -> None:
    """Find where the head points, with a map of its surroundings."""


@pose.command("train")
@click.argument("dataset", type=PATH)
@click.option("-o", "--output", metavar="MAP", type=FILE, required=True, help="The map file to write.")
@click.option(
    "--method",
    type=click.Choice(["aligned", "paper"]),
    default="aligned",
    show_default=True,
    help="paper is the 1994 network alone: far coarser, and it needs hundreds of views.",
)
@click.option(
    "--camera", "calibration", metavar="FILE", type=PATH, help="A ROS calibration file, in place of the data set's own."
)
@add_bag_options
def train_map(dataset: Path, output: Path, method: str, calibration: Path | None, **sources: str | None) -> None:
    """Build a map from overlapping views.

    DATASET is a video, a directory of images or a bag. With poses.csv or joint states, the map answers in their
    angles. Without, pan is zero at the first frame.
    """
    from gaze_common.bags.reader import STORAGE_SUFFIXES
    from pan_tilt_pose.atlas import ATLAS_SUFFIXES
    from pan_tilt_pose.dataset import Dataset, load_dataset, read_matching_camera
    from pan_tilt_pose.maps import training
    from pan_tilt_pose.recording import Sources

    if output.suffix.lower() in (*ATLAS_SUFFIXES, *STORAGE_SUFFIXES):
        raise GazeError(f"{output} would be read as an atlas or a bag; name the map {output.with_suffix('.map')}")
    check_output(output, FileType.MAP, [dataset])
    training_set = load_dataset(dataset, Sources(**sources))
    if calibration:
        training_set = replace(training_set, camera=read_matching_camera(calibration, next(training_set.images())))
    if isinstance(training_set, Dataset):
        click.echo(f"Training on {len(training_set.names)} view{'s' * (len(training_set.names) != 1)}.", err=True)
    else:
        click.echo("Training without labels.", err=True)
    pose_map = training.train(training_set, method)
    pose_map.save(output)
    click.echo("\n".join([*pose_map.summary(), f"Wrote {output}"]))


@pose.command("locate")
@click.argument("map_path", metavar="MAP", type=PATH)
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each image or frame.")
def locate_images(map_path: Path, images: tuple[str, ...], as_json: bool) -> None:
    """Find the pan and tilt of each IMAGE in a map or an atlas. An IMAGE may be a video.

    A file that cannot be read is reported, the others are still located, and the exit status is 1.
    """
    from pan_tilt_pose.atlas import open_map

    pose_map, has_failed = open_map(map_path), False
    pose_map.defer_warm_up()
    for file in images:
        try:
            for record in _locate_file(pose_map, file):
                click.echo(json.dumps(record) if as_json else _format_record(record))
        except GazeError as error:
            click.echo(f"active-gaze: {error}", err=True)
            has_failed = True
    if has_failed:
        raise SystemExit(1)


@pose.command("evaluate")
@click.argument("map_path", metavar="MAP", type=PATH)
@click.argument("dataset", type=PATH)
@click.option(
    "--out",
    "output_directory",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="evaluation",
    show_default=True,
    help="Where to write frames.csv and report.html.",
)
@click.option("--bag", "bag_path", metavar="DIR", type=PATH, help="Also write the results to this new bag, for RViz.")
@add_bag_options
@click.option("--truth-topic", metavar="TOPIC", help="In a bag: a JointState with the true angles.")
@click.option("--odometry-topic", metavar="TOPIC", help="In a bag: the base's Odometry.")
def evaluate_map(
    map_path: Path, dataset: Path, output_directory: Path, bag_path: Path | None, **sources: str | None
) -> None:
    """Measure a map and the gate on a data set, and write a report.

    MAP is a map or an atlas. DATASET is a directory of images, a video or a bag. Errors need poses.csv or joint states.
    """
    from active_gaze.report.page import write_report
    from active_gaze.report.pose import make_pose_headlines, make_pose_sections, tabulate_rejections
    from active_gaze.report.pose_incidents import make_incident_section
    from active_gaze.report.pose_panorama import make_panorama_sections
    from active_gaze.report.pose_view import make_map_section, make_view_sections
    from pan_tilt_pose import evaluation
    from pan_tilt_pose.atlas import open_map
    from pan_tilt_pose.evaluation.results_bag import ResultsBag
    from pan_tilt_pose.recording import Sources
    from pan_tilt_pose.results import write_results

    check_output(output_directory / "frames.csv", FileType.FRAMES, [map_path, dataset])
    check_output(output_directory / "report.html", FileType.REPORT, [map_path, dataset])
    on_frame = click.get_current_context().with_resource(closing(ResultsBag(bag_path))).add_frame if bag_path else None
    pose_map = open_map(map_path)
    pose_map.defer_warm_up()
    result = evaluation.evaluate(pose_map, dataset, Sources(**sources), on_frame)
    assert result.example is not None
    write_results(output_directory / "frames.csv", result.frames, result.against_truth)
    headlines = make_pose_headlines(result.frames, result.against_truth)
    sections = [
        make_incident_section(result.frames, result.thumbnails),
        *make_panorama_sections(pose_map, result.frames),
        *make_pose_sections(result.frames, result.against_truth),
        *make_view_sections(pose_map, result.example, result.frames[result.example_index].reference),
        make_map_section(pose_map, result.sources),
    ]
    write_report(output_directory / "report.html", f"{map_path.name} on {dataset.resolve().name}", headlines, sections)
    for label, value in {**result.sources, **headlines}.items():
        click.echo(f"{label}: {value}")
    for reason, stage, count, *_ in tabulate_rejections(result.frames):
        click.echo(f"Rejected by {stage}, {reason}: {count}")
    if bag_path:
        click.echo(f"Wrote the bag {bag_path}")
    click.echo(f"Wrote {output_directory / 'frames.csv'} and {output_directory / 'report.html'}")


@pose.command("learn")
@click.argument("map_path", metavar="MAP", type=PATH)
@click.argument("bag_path", metavar="BAG", type=PATH)
@add_bag_options
def learn_from_bag(map_path: Path, bag_path: Path, **sources: str | None) -> None:
    """Extend and renew a map from a bag.

    Only frames that pass the gate are learnt. MAP is not changed: room.map gives room.learned.map, and a later run
    resumes from that.
    """
    from gaze_common.bags.reader import Bag
    from pan_tilt_pose.evaluation import LAST_FAULT_KEY, evaluate_bag
    from pan_tilt_pose.learning.learner import Learner, learned_path
    from pan_tilt_pose.learning.retrain import with_new_network
    from pan_tilt_pose.recording import Sources

    output = learned_path(map_path)
    map_path.stat()  # a mistyped MAP leaves no lock file
    check_output(output, FileType.MAP, [map_path, bag_path])
    click.get_current_context().with_resource(lock_output(output))
    learner = Learner.resume(map_path)
    with Bag(bag_path) as bag:
        result = evaluate_bag(learner.pose_map, bag, Sources(**sources), learner)
    if not learner.added_count and LAST_FAULT_KEY in result.sources:
        raise GazeError(f"{bag_path}: nothing was learnt: {result.sources[LAST_FAULT_KEY]}")
    click.echo(f"The gate passed {sum(bool(frame.used) for frame in result.frames)} of {len(result.frames)} frames.")
    if not learner.added_count:
        click.echo("They held nothing new, so nothing was written.")
        return
    learner.refresh()
    with_new_network(learner.pose_map).save(output)
    click.echo(f"Learnt {learner.added_count} keyframes. Wrote {output}")


@pose.command("info")
@click.argument("map_path", metavar="MAP", type=PATH)
def show_info(map_path: Path) -> None:
    """Show what training found, for a map or an atlas."""
    from pan_tilt_pose.atlas import open_map

    pose_map = open_map(map_path)
    width, height = pose_map.frame_size
    click.echo("\n".join([f"Method {pose_map.method}, for {width}x{height} frames.", *pose_map.summary()]))


@pose.command("export")
@click.argument("map_path", metavar="MAP", type=PATH)
@click.option("-o", "--output", metavar="FILE", type=FILE, required=True, help="The .jpg or .png file to write.")
def export_map(map_path: Path, output: Path) -> None:
    """Write a map's keyframes as an equirectangular panorama."""
    from pan_tilt_pose.atlas import Atlas, open_map
    from pan_tilt_pose.maps.export import export_panorama

    check_output(output, FileType.PANORAMA, [map_path])
    if isinstance(pose_map := open_map(map_path), Atlas):
        raise GazeError(f"{map_path} is an atlas; export one of its maps")
    stitched = export_panorama(pose_map, output)
    height, width = stitched.image.shape
    (left, top), (right, bottom) = (map(math.degrees, corner) for corner in stitched.corners)
    extent = f"pan {left:z.1f} to {right:z.1f} and tilt {top:z.1f} to {bottom:z.1f} degrees"
    click.echo(f"Wrote {output}: {width}x{height}, {extent} from the top left.")


def _locate_file(pose_map: "PoseMap | Atlas", file: str) -> Iterator[dict[str, Any]]:
    """Yields the record of an image, or of each frame of a video."""
    from gaze_common.formats.images import read_grey
    from gaze_common.formats.reading import report_read_errors
    from gaze_common.formats.videos import is_video, read_video
    from pan_tilt_pose.tracking import Locator

    locator, has_frames = Locator(pose_map), is_video(file)
    for index, (stamp, image) in enumerate(read_video(file) if has_frames else [(0.0, read_grey(file))]):
        with report_read_errors(file, "image"):
            observation = pose_map.extract(image)
        source = {"file": file, "frame": index, "stamp": round(stamp, 6)} if has_frames else {"file": file}
        yield source | _build_record(locator.locate_observation(observation))


def _build_record(estimate: "Estimate") -> dict[str, Any]:
    """`sigma_deg` and `sigma_m` are the larger standard deviation of the two coordinates."""
    record = {
        "accepted": bool(estimate.accepted),
        "pan_deg": _to_json_number(math.degrees(estimate.pan)),
        "tilt_deg": _to_json_number(math.degrees(estimate.tilt)),
        "sigma_deg": _to_json_number(math.degrees(estimate.covariance.diagonal().max() ** 0.5)),
        "reason": estimate.reason,
    }
    roll_deg = None if estimate.roll is None else math.degrees(estimate.roll)
    lens = {"roll_deg": roll_deg, "focal_length_px": estimate.focal_length, "zoom": estimate.zoom}
    record |= {key: _to_json_number(value) for key, value in lens.items() if value is not None}
    if estimate.region:
        record["region"] = estimate.region
    if estimate.position is not None and estimate.position_covariance is not None:
        record["x_m"], record["y_m"] = map(_to_json_number, estimate.position)
        record["sigma_m"] = _to_json_number(estimate.position_covariance.diagonal().max() ** 0.5)
    return record


def _to_json_number(value: float) -> float | None:
    """Returns None for NaN, which JSON lacks."""
    return round(float(value), 6) if math.isfinite(value) else None


def _format_record(record: dict[str, Any]) -> str:
    source = "{file}, frame {frame}" if "frame" in record else "{file}"
    if not record["accepted"]:
        return (source + ": rejected, {reason}").format(**record)
    parts = [source + ": pan {pan_deg:.3f}, tilt {tilt_deg:.3f}, sigma {sigma_deg:.2g} degrees"]
    if "zoom" in record:
        parts.append("zoom {zoom:.4g}")
    if "x_m" in record:
        parts.append("x {x_m:.3f}, y {y_m:.3f}, sigma {sigma_m:.2g} m")
    if "region" in record:
        parts.append("in {region}")
    return "; ".join(parts).format(**record)
