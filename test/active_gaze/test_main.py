"""What every command shares: one line for an error, and the exit status."""

import subprocess
import sys

import pytest

from active_gaze.cli import main


def run_cli(directory, *arguments):
    command = [sys.executable, "-c", "from active_gaze.cli.main import main; main()", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("pose", "train", "survey"), 2, "Missing option"),
        (("shape", "fit", "a.xyz", "--units", "feet"), 2, "'feet'"),
        (("shape", "explore", "--confidence", "nan"), 2, "between 0 and 1"),
        (("shape", "fit", "."), 1, "holds no bag"),
        (("pose", "info", "absent.map"), 1, "absent.map"),
        (("pose", "train", "survey", "-o", "room.yaml"), 1, "read as an atlas"),
        (("shape", "fit", 300 * "a"), 1, "too long"),
    ],
)
def test_an_error_is_one_line(tmp_path, arguments, status, cause):
    result = run_cli(tmp_path, *arguments)
    (line,) = result.stderr.splitlines()
    assert line.startswith("active-gaze: ") and cause in line
    assert (result.returncode, result.stdout) == (status, "")


@pytest.mark.parametrize("group", [(), ("pose",), ("shape",)])
def test_a_group_lists_its_commands_in_whole_sentences(tmp_path, group):
    bare, with_help = run_cli(tmp_path, *group), run_cli(tmp_path, *group, "-h")
    assert with_help.returncode == 0 and bare.stdout + bare.stderr == with_help.stdout
    assert "..." not in with_help.stdout.partition("Commands:")[2]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_an_interrupt_or_a_lack_of_memory_gives_no_traceback(monkeypatch, error, status):
    def raise_error(**_):
        raise error

    monkeypatch.setattr(main.run_demo_command, "callback", raise_error)
    monkeypatch.setattr(sys, "argv", ["active-gaze", "demo"])
    with pytest.raises(SystemExit) as exit_info:
        main.main()
    assert exit_info.value.code == status
