"""The map file: a NumPy .npz archive of named arrays, marked with a format name and a version."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.outputs import FileType

FORMAT = "active_gaze map"
VERSION = 2
MAX_BYTES = 512 * 2**20  # unpacked


def write_arrays(path: str | Path, arrays: Mapping[str, Array]) -> None:
    marked = {"format": np.array(FORMAT), "version": np.array(VERSION), **arrays}
    _check_size(path, sum(array.nbytes for array in marked.values()))
    with atomic_write(path, FileType.MAP) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in marked.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_arrays(path: str | Path) -> dict[str, Array]:
    """Returns a map's arrays in the current version's layout. Refuses a foreign, newer, oversized or damaged file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if "format.npy" not in archive.namelist() or _read_member(archive, "format.npy").item() != FORMAT:
                raise GazeError(f"{path} is not an active_gaze map; `active-gaze pose train` makes one")
            version = int(_read_member(archive, "version.npy").item())
            if version > VERSION:
                raise GazeError(f"{path} is a version {version} map, newer than {VERSION}; upgrade active_gaze")
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            arrays = {name.removesuffix(".npy"): _read_member(archive, name) for name in archive.namelist()}
            return _migrate_version_1(arrays) if version == 1 else arrays
    except OSError as error:
        raise GazeError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, MemoryError, RuntimeError, ValueError) as error:
        raise GazeError(f"{path} is truncated, damaged or not an active_gaze map ({error})") from error


def _migrate_version_1(arrays: dict[str, Array]) -> dict[str, Array]:
    """Version 1 stored the rig as 18 numbers, and its lens was always plumb_bob. A `paper` map has no rig."""
    if "rig" in arrays:
        names = ("pinhole", "distortion", "lens_offset", "yaw", "roll", "label_gains", "tilt_zero", "roll_sigma")
        fields = np.split(arrays.pop("rig").reshape(18), [4, 9, 12, 13, 14, 16, 17])
        arrays |= {f"rig_{name}": field for name, field in zip(names, fields, strict=True)}
        arrays["rig_deformation_sigmas"] = arrays.pop("rig_strains", np.zeros(5))
        arrays["rig_lens_model"] = np.array("plumb_bob")
    return arrays | {"version": np.array(2)}


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    _check_size(str(archive.filename), archive.getinfo(name).file_size)
    with archive.open(name) as member:
        return np.asarray(np.lib.format.read_array(member, allow_pickle=False))


def _check_size(path: str | Path, size: int) -> None:
    if size > MAX_BYTES:
        raise GazeError(f"{path} holds {size >> 20} MB unpacked; the limit for a map is {MAX_BYTES >> 20} MB")
