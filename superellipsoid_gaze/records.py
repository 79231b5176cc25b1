"""Serialises a scene: as the points of the `models` topic, as JSON, and as a text table."""

from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import quaternion_from_rotation
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import thin_points

JSON_VERSION = 2
STORED_SPACING = 0.005  # metres: a file keeps one unmodelled point in each voxel of this size
SCALAR_FIELDS = {
    **dict.fromkeys(("noise", "discrepancy_rms", "outlier_fraction", "violation_fraction", "bias_sigma"), float),
    **dict.fromkeys(("flat", "textbook"), bool),
}
PART = np.dtype(
    [
        *((axis, "<f4") for axis in "xyz"),  # the centre
        ("object_id", "<u4"),
        ("part_id", "<u4"),
        ("poorly_described", "<u4"),  # 0 or 1
        ("orientation", "<f8", 4),  # quaternion x, y, z, w; body to the fixed frame
        ("size", "<f8", 3),  # semi-axes
        ("exponents", "<f8", 2),
        ("shell", "<f8", 6),  # see `compute_shell_by_side`
        ("covariance", "<f8", 121),  # 11x11, as in `Model`
        ("cavity_centre", "<f8", 3),  # the cavity has the part's orientation; all zeros for none
        ("cavity_size", "<f8", 3),
        ("cavity_exponents", "<f8", 2),
    ]
)


def build_part_records(scene: Scene, confidence: float) -> Array:
    rows = [
        (
            *part.centre,
            body.id,
            part_id,
            part.poorly_described,
            quaternion_from_rotation(part.rotation),
            part.size,
            part.exponents,
            compute_shell_by_side(part, confidence),
            part.covariance.ravel(),
            *((0, 0, 0) if part.cavity is None else (part.cavity.centre, part.cavity.size, part.cavity.exponents)),
        )
        for body in scene.objects
        for part, part_id in zip(body.parts, body.part_ids, strict=True)
    ]
    return np.array(rows, PART)


def scene_record(scene: Scene, confidence: float) -> dict[str, Any]:
    """Returns the content of models.json: lists and numbers, in SI units."""
    support = scene.support and {"normal": scene.support.normal.tolist(), "offset": scene.support.offset}
    objects = [
        {
            "id": int(body.id),
            "parts": [
                {"id": int(part_id), **_serialise_part(part, confidence)}
                for part, part_id in zip(body.parts, body.part_ids, strict=True)
            ],
        }
        for body in scene.objects
    ]
    supports = [
        {"normal": each.normal.tolist(), "offset": each.offset, "outline": each.outline.tolist(), "sigma": each.sigma}
        for each in scene.supports
    ]
    return {
        "version": JSON_VERSION,
        "confidence": confidence,
        "frame": scene.frame or None,
        "stamp": scene.stamp,
        "next_id": scene.next_id,
        "support": support,
        "supports": supports,
        "objects": objects,
        "unmodelled_points": thin_points(scene.unmodelled_points, STORED_SPACING).round(4).tolist(),
    }


def build_part_table(scene: Scene, confidence: float) -> list[list[str]]:
    """Returns a header row, then one row per part."""
    shell = f"{100 * confidence:g}% shell by side (mm)"
    rows = [["Object", "Part", "Centre (m)", "Semi-axes (mm)", "e1, e2", shell, "Caveat"]]
    for record, part in zip(build_part_records(scene, confidence), scene.parts, strict=True):
        rows.append(
            [
                str(record["object_id"]),
                str(record["part_id"]) + (" (hollow)" if part.cavity else ""),
                "{:.3f}, {:.3f}, {:.3f}".format(*part.centre.round(3) + 0.0),  # no -0.000
                "{:.1f}, {:.1f}, {:.1f}".format(*1e3 * part.size),
                "{:.2f}, {:.2f}".format(*part.exponents),
                f"{1e3 * record['shell'].min():.1f} to {1e3 * record['shell'].max():.1f}",
                part.caveat,
            ]
        )
    return rows


def _serialise_shape(shape: Superellipsoid) -> dict[str, Any]:
    return {"size": shape.size.tolist(), "exponents": shape.exponents.tolist(), "pose": shape.pose.tolist()}


def _serialise_part(part: Model, confidence: float) -> dict[str, Any]:
    return _serialise_shape(part) | {
        "covariance": part.covariance.tolist(),
        "shell": compute_shell_by_side(part, confidence).tolist(),
        "poorly_described": bool(part.poorly_described),
        "caveat": part.caveat,
        "cavity": part.cavity and _serialise_shape(part.cavity),
        "uncertainty": _serialise_uncertainty(part),
    }


def _serialise_uncertainty(part: Model) -> dict[str, Any] | None:
    """Returns what reproduces the shell; None for a part from a version 1 file, which has only `shell`."""
    if part.discrepancy is None and not part.textbook:
        return None
    patches = part.discrepancy and {
        name: np.asarray(term).tolist() for name, term in part.discrepancy._asdict().items()
    }
    alternatives = [_serialise_shape(shape) | {"probability": weight} for shape, weight in part.alternatives]
    scalars = {name: kind(getattr(part, name)) for name, kind in SCALAR_FIELDS.items()}
    return scalars | {"discrepancy": patches, "alternatives": alternatives}


def find_sides(shape: Superellipsoid, points: Array) -> Array:
    """Returns the side of the body frame that each point is on: 0 to 5 for +x, +y, +z, -x, -y and -z."""
    body = shape.to_body(points) / shape.size
    return np.asarray(np.hstack([body, -body]).argmax(axis=1))


def compute_shell_by_side(model: Model, confidence: float) -> Array:
    """Returns the shell's maximum half thickness on each side, in the order of `find_sides`."""
    points, max_thickness = model.surface(200).points, np.zeros(6)
    np.maximum.at(max_thickness, find_sides(model, points), model.shell(points, confidence))
    return max_thickness
