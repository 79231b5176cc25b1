import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from active_gaze.demo.output_directory import stage_results
from active_gaze.report.page import write_report
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.outputs import FileType, check_output, lock_output

MAP_PATH = Path(__file__).parents[1] / "pan_tilt_pose/version_1/paper.map"
DEMO_NAMES = ("survey", "report.html")


@pytest.mark.parametrize("file_type", FileType)
@pytest.mark.parametrize("content", [b"<!doctype html><p>mine", b"frame,pan_deg\n1,2\n", b'{"version": 1}', b"PK\3\4"])
def test_file_of_another_type_is_kept_even_behind_a_link(tmp_path, file_type, content):
    (tmp_path / "file").write_bytes(content)
    (tmp_path / "link").symlink_to("file")
    for name in ("file", "link"):
        with pytest.raises(GazeError, match="not an active_gaze"), atomic_write(tmp_path / name, file_type):
            pass
    assert (tmp_path / "file").read_bytes() == content


def test_only_absent_empty_or_same_type_files_are_replaceable(tmp_path):
    shutil.copy(MAP_PATH, tmp_path / "room.map")
    (tmp_path / "empty").touch()
    for name in ("room.map", "empty", "new/room.map"):
        check_output(tmp_path / name, FileType.MAP)
    assert {path.name for path in tmp_path.iterdir()} == {"empty", "room.map"}
    np.savez(tmp_path / "matrix.npz", format="csr")
    with pytest.raises(GazeError, match="not an active_gaze map"):
        check_output(tmp_path / "matrix.npz", FileType.MAP)
    for title in ("first", "second"):
        write_report(tmp_path / "report.html", title, {}, [])
    assert "<title>second" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_input_of_the_same_type_is_refused_behind_a_link(tmp_path, create_link):
    create_link(shutil.copy(MAP_PATH, tmp_path / "room.map"), tmp_path / "room.learned.map")
    with pytest.raises(GazeError, match="it is the input"):
        check_output(tmp_path / "room.learned.map", FileType.MAP, [tmp_path / "room.map"])


@pytest.mark.parametrize(("name", "cause"), [("file/a/room.map", "Not a directory"), ("a" * 300, "too long")])
def test_unwritable_output_is_reported(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(GazeError, match=f"cannot write .*{cause}"):
        check_output(tmp_path / name)


def test_lock_excludes_another_process_until_that_is_killed(tmp_path):
    script = "import sys, gaze_common.outputs as o\nwith o.lock_output(sys.argv[1]): print(flush=True); input()"
    (tmp_path / "link").symlink_to("room.map")
    command = [sys.executable, "-c", script, tmp_path / "link"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(GazeError, match="another process"), lock_output(tmp_path / "room.map"):
            pass
        holder.kill()
        holder.wait()
    with lock_output(tmp_path / "room.map"):
        pass


def write_demo_results(output_directory, text, inputs=()):
    with stage_results(output_directory, DEMO_NAMES, inputs) as directory:
        (directory / "survey").mkdir()
        for name in (f"survey/{text}.png", "report.html"):
            (directory / name).write_text(text)


def test_demo_replaces_its_own_results_unless_they_are_inputs(tmp_path):
    write_demo_results(tmp_path, "first")
    write_demo_results(tmp_path, "second")
    assert [path.name for path in (tmp_path / "survey").iterdir()] == ["second.png"]
    with pytest.raises(GazeError, match="it is the input"):
        write_demo_results(tmp_path, "third", [tmp_path / "survey/second.png"])


@pytest.mark.parametrize("name", ["report.html", "survey/first.png", "survey/notes.txt"])
def test_demo_keeps_added_and_modified_files(tmp_path, name):
    write_demo_results(tmp_path, "first")
    (tmp_path / name).write_text("mine")
    with pytest.raises(GazeError, match=f"{name} is not an unmodified result"):
        write_demo_results(tmp_path, "second")
    assert (tmp_path / name).read_text() == "mine"
