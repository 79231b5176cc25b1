"""The entry point. Commands import what they need when they run, so that `--help` is fast."""

import sys
from typing import NoReturn

import click

from active_gaze.cli.demo import run_demo_command
from active_gaze.cli.head import head
from active_gaze.cli.pose import pose
from active_gaze.cli.shape import shape
from gaze_common.errors import GazeError


@click.group(commands=[run_demo_command, pose, shape, head], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="active_gaze")
def cli() -> None:
    """Where a pan-tilt head points, what it sees, how surely, and where to look next."""


def main() -> None:
    """Every error is one line on standard error. The status is 2 for bad usage, 130 after Ctrl-C, and otherwise 1."""
    try:
        cli(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        _exit_with_error(
            error.format_message().rstrip(".") + (f"; see `{error.ctx.command_path} -h`" if error.ctx else ""), 2
        )
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except MemoryError:
        _exit_with_error("not enough memory")
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except GazeError as error:
        _exit_with_error(str(error))


def _exit_with_error(cause: str, status: int = 1) -> NoReturn:
    click.echo(f"active-gaze: {cause}", err=True)
    sys.exit(status)
