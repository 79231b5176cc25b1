"""Replaces the results of an earlier demo, and no other file."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.outputs import check_output, report_write_errors

MANIFEST = ".demo_manifest.json"  # the SHA-256 of each file that the demo wrote, by relative path


@contextmanager
def stage_results(output_directory: Path, names: Collection[str], inputs: Collection[str]) -> Iterator[Path]:
    """Yields a temporary directory whose entries `names` move into `output_directory` if the block succeeds."""
    check_output(output_directory / MANIFEST)
    _check_replaceable(output_directory, names, inputs)
    with report_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".demo_", dir=output_directory.resolve()) as staging_name:
        staging_directory = Path(staging_name)
        yield staging_directory
        _check_replaceable(output_directory, names, inputs)  # a file may have been added meanwhile
        checksums = _compute_checksums(staging_directory, names)
        for name in names:
            if (output_directory / name).is_dir():
                shutil.rmtree(output_directory / name)
        with atomic_write(output_directory / MANIFEST) as stream:
            stream.write(json.dumps(checksums).encode())
            for name in names:
                (staging_directory / name).replace(output_directory / name)


def _check_replaceable(directory: Path, names: Collection[str], inputs: Collection[str]) -> None:
    manifest = directory / MANIFEST
    with report_read_errors(manifest, "manifest"):
        expected = dict(json.loads(manifest.read_bytes())) if manifest.exists() else {}
    for name, checksum in _compute_checksums(directory, names).items():
        if checksum is None or checksum != expected.get(name):
            raise GazeError(
                f"{directory / name} is not an unmodified result of the demo; move it, or choose another --out"
            )
        check_output(directory / name, inputs=inputs)


def _compute_checksums(directory: Path, names: Collection[str]) -> dict[str, str | None]:
    """Returns the SHA-256 of each file at or below `names`, by relative path; None for a link or special file."""
    checksums: dict[str, str | None] = {}
    for root in (directory / name for name in names if os.path.lexists(directory / name)):
        for path in (root, *root.rglob("*")):
            name = str(path.relative_to(directory))
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                checksums[name] = None
            elif path.is_file():
                with path.open("rb") as stream:
                    checksums[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return checksums
