"""`active-gaze head`: the calibration and the description of a head."""

from pathlib import Path

import click

from gaze_common.errors import GazeError

PARAMETER_FILE = "head.yaml"


@click.group()
def head() -> None:
    """Calibrate a head, or read its description from a bag."""


@head.command("description")
@click.argument("bag_path", metavar="BAG", type=click.Path(path_type=Path))
@click.option("--topic", metavar="TOPIC", default="/head/description", show_default=True, help="The URDF's topic.")
def print_description(bag_path: Path, topic: str) -> None:
    """Print the URDF that record:=true stored in a bag, or nothing if there is none."""
    from gaze_common.bags.reader import Bag, make_absolute
    from gaze_common.bags.topics import list_topics

    with Bag(bag_path) as bag:
        if (topic := make_absolute(topic)) in list_topics(bag, ["std_msgs/msg/String"]):
            click.echo(bag.read_first_message(topic).data.encode())


@head.command("scale")
@click.argument("dataset", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="A new directory.")
@click.option(
    "--counts-per-deg",
    type=click.FloatRange(min=0, min_open=True),
    nargs=2,
    help="The driver's parameter during the survey, if it was set. By default, ONVIF's nominal scale.",
)
def calibrate_scale(dataset: Path, output: Path, counts_per_deg: tuple[float, float] | None) -> None:
    """Find the angles of a head that reports none, such as an ONVIF camera.

    DATASET is a survey that was collected with the default signs and zero_deg. The output holds its views with true
    angles, and head.yaml with the driver's parameters.
    """
    import numpy as np
    import yaml

    from gaze_common.atomic import atomic_write
    from gaze_common.outputs import check_output
    from pan_tilt_pose.dataset import Dataset, load_dataset
    from pan_tilt_pose.dataset.collection.scale import estimate_axis_scales
    from pan_tilt_pose.dataset_folder import DatasetWriter
    from pan_tilt_pose.heads.head import ONVIF_COUNTS_PER_DEG

    check_output(output / PARAMETER_FILE)
    if output.exists() and any(output.iterdir()):
        raise GazeError(f"cannot write {output}: the directory is not empty")
    if not isinstance(survey := load_dataset(dataset), Dataset):
        raise GazeError(f"{dataset} has no labels, so there is nothing to scale")
    scales = estimate_axis_scales(survey)
    writer = DatasetWriter(output, with_zoom=survey.zooms is not None)
    for index, image in enumerate(survey.images()):
        zoom = None if survey.zooms is None else survey.zooms[index]
        writer.add(image, scales.gains * survey.angles[index] + scales.zero, zoom=zoom)
    if survey.camera:
        writer.set_camera(survey.camera)
    parameters = {
        "counts_per_deg": np.divide(counts_per_deg or ONVIF_COUNTS_PER_DEG, abs(scales.gains)).round(9).tolist(),
        "signs": np.sign(scales.gains).astype(int).tolist(),
        "zero_deg": [0.0, round(float(np.degrees(scales.zero[1])), 3)],
    }
    text = yaml.safe_dump({"/**/head_driver": {"ros__parameters": parameters}}, default_flow_style=None)
    with atomic_write(output / PARAMETER_FILE) as stream:
        stream.write(text.encode())
    click.echo(f"{text}The residual is {np.degrees(scales.residual):.2f} degrees. Wrote {output}")
