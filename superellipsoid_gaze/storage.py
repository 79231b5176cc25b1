"""models.json: a scene without its scans."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.formats.reading import read_lines, report_read_errors
from gaze_common.outputs import FileType
from superellipsoid_gaze.records import JSON_VERSION, SCALAR_FIELDS, find_sides, scene_record
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.shapes.discrepancy import Discrepancy
from superellipsoid_gaze.shapes.gauge import PARAMETER_COUNT
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.model import Alternative, Model, compute_confidence_radius
from superellipsoid_gaze.shapes.support import Support
from superellipsoid_gaze.shapes.vectors import as_points, validate_array

MAX_FILE_BYTES = 200_000_000

type Record = dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class SummarisedModel(Model):
    """A part from a version 1 file, which holds only the shell's maximum on each side, and the caveat as text."""

    side_sigmas: Array  # (6,)
    stored_caveat: str
    is_poorly_described: bool

    @property
    def caveat(self) -> str:
        return self.stored_caveat

    @property
    def poorly_described(self) -> bool:
        return self.is_poorly_described

    def uncertainty(self, points: Array) -> Array:
        return np.asarray(self.side_sigmas[find_sides(self, as_points(points))])


def save_scene(path: str | Path, scene: Scene, confidence: float = 0.95) -> None:
    """Writes models.json. Refuses to replace a file of another type."""
    text = json.dumps(scene_record(scene, confidence))
    with atomic_write(path, FileType.MODELS) as stream:
        stream.write(text.encode())


def load_scene(path: str | Path) -> Scene:
    """Reads a models.json of any version. Pass the result to `fit_scene` as `previous` to add scans to it."""
    with report_read_errors(path, "models file"), np.errstate(over="ignore"):
        record = json.loads("\n".join(read_lines(path, MAX_FILE_BYTES)))
        if record["version"] not in range(1, JSON_VERSION + 1):
            raise GazeError(f"version {record['version']!r} is not supported; this release reads 1 to {JSON_VERSION}")
        sigmas = compute_confidence_radius(record["confidence"], 1)
        objects = tuple(_parse_body(body, sigmas) for body in record["objects"])
        ids = [code for body in objects for code in (body.id, *body.part_ids)]
        if len(set(ids)) < len(ids) or min(ids, default=0) < 0:
            raise GazeError("the ids of the objects and parts must be distinct and not negative")
        supports = record.get("supports", [record["support"]] if record["support"] else [])
        return Scene(
            objects,
            next_id=max(int(record.get("next_id", 0)), max(ids, default=-1) + 1),
            supports=tuple(map(_parse_support, supports)),
            unmodelled_points=_parse_points(record.get("unmodelled_points", []), "unmodelled_points"),
            frame=str(record.get("frame") or ""),
            stamp=None if record.get("stamp") is None else float(record["stamp"]),
        )


def _parse_points(rows: list[Any], name: str) -> Array:
    return validate_array(rows, (len(rows), 3), name) if rows else np.empty((0, 3))


def _parse_support(record: Record) -> Support:
    outline = _parse_points(record.get("outline", []), "a support's outline")
    return Support(record["normal"], record["offset"], outline, float(record.get("sigma", 0.0)))


def _parse_body(record: Record, sigmas: float) -> Body:
    if not record["parts"]:
        raise GazeError(f"object {record['id']} has no parts")
    parts = tuple(_parse_part(part, sigmas) for part in record["parts"])
    return Body(int(record["id"]), parts, tuple(int(part["id"]) for part in record["parts"]))


def _parse_shape(record: Record) -> Superellipsoid:
    return Superellipsoid(record["size"], record["exponents"], record["pose"])


def _parse_part(record: Record, sigmas: float) -> Model:
    """`sigmas` is the number of standard deviations in the file's shells."""
    covariance = validate_array(record["covariance"], (PARAMETER_COUNT, PARAMETER_COUNT), "a part's covariance")
    common = record["size"], record["exponents"], record["pose"], covariance
    if (terms := record.get("uncertainty")) is None:
        return SummarisedModel(
            *common,
            side_sigmas=validate_array(record["shell"], (6,), "a part's shell") / sigmas,
            stored_caveat=str(record["caveat"]),
            is_poorly_described=bool(record["poorly_described"]),
        )
    fields: Record = {name: kind(terms[name]) for name, kind in SCALAR_FIELDS.items()}
    fields["alternatives"] = tuple(Alternative(_parse_shape(a), float(a["probability"])) for a in terms["alternatives"])
    if patches := terms["discrepancy"]:
        anchors = _parse_points(patches["anchors"], "a part's anchors")
        variances = validate_array(patches["variances"], (len(anchors),), "a part's variances")
        scalars = {name: float(patches[name]) for name in ("spacing", "unreturned_fraction", "extrapolation_weight")}
        occlusion = patches["occlusion_variances"]
        occlusion = validate_array(occlusion, (len(occlusion),), "a part's occlusion_variances")
        fields["discrepancy"] = Discrepancy(anchors, variances, **scalars, occlusion_variances=occlusion)
    if record["cavity"] is None:
        return Model(*common, **fields)
    return HollowModel(*common, **fields, cavity=_parse_shape(record["cavity"]))
