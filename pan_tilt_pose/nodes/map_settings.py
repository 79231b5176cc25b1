"""The parameter that the feature node and the network node share."""

from dataclasses import dataclass
from pathlib import Path

from gaze_common.errors import GazeError
from gaze_common.nodes.settings import define_setting
from pan_tilt_pose.atlas import Atlas, open_map
from pan_tilt_pose.maps.pose_map import PoseMap


@dataclass(frozen=True)
class MapSettings:
    map: str = define_setting("", "Path of a map, or of an atlas of several", mutable=True)

    @property
    def map_path(self) -> Path:
        if not self.map:
            raise GazeError("parameter map is not set; make a map with `active-gaze pose train`")
        return Path(self.map).expanduser()

    def load_map(self) -> PoseMap | Atlas:
        """The map, ready for its first frame."""
        pose_map = open_map(self.map_path)
        pose_map.warm_up()
        return pose_map
