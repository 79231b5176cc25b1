"""Where the files of `config/` are, in a checkout and after pip or colcon installed them."""

import os
from pathlib import Path

from gaze_common.errors import GazeError

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")  # Fast DDS 2, and 3
PROFILE_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")  # read from the working directory


def get_config_path(name: str) -> Path:
    """The path of one shipped configuration file."""
    package = Path(__file__).resolve().parent
    directories = [package.parent / "config", *(prefix / "share/active_gaze/config" for prefix in package.parents)]
    for directory in directories:
        if (directory / name).is_file():
            return directory / name
    raise GazeError(f"the installation lacks config/{name}; reinstall active_gaze")


def get_dds_environment() -> dict[str, str]:
    """The environment that selects config/fastdds.xml. Newer distributions warn of the older variable."""
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":  # deprecated but honoured; the profile adds a UDP transport
        return {}
    older, newer = PROFILE_VARIABLES
    distribution = os.environ.get("ROS_DISTRO", "jazzy")  # the `ros` extra sets none
    return {older if distribution == "jazzy" else newer: str(get_config_path("fastdds.xml"))}


def make_node_environment() -> dict[str, str]:
    """Returns the variables to add for a launched node. The user's own values and DDS profile take precedence."""
    added = {name: "1" for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS") if name not in os.environ}
    has_profile = any(map(os.environ.get, (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")))
    return added if has_profile or any(Path(name).exists() for name in PROFILE_FILES) else added | get_dds_environment()
