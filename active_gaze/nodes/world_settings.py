"""The parameters that both simulator nodes share, so that they render the same world."""

from dataclasses import dataclass

from active_gaze.simulator.stage import COLOUR_CAMERA, FIRST_RANGE_POSE
from active_gaze.simulator.world import World
from gaze_common.nodes.settings import JointSettings, define_setting


@dataclass(frozen=True)
class WorldSettings(JointSettings):
    panorama: str = define_setting(
        "", "An equirectangular photograph to use as the room; otherwise a room is generated"
    )
    object: str = define_setting("", "A mesh, in metres, to put on the table; otherwise a mannequin")
    seed: int = define_setting(0, "Random seed of the generated room and of the noise", low=0)

    def build_world(self) -> World:
        """Returns the world, with its rendering kernels compiled."""
        world = World.staged(self.panorama, self.object, self.seed)
        world.depth(COLOUR_CAMERA, FIRST_RANGE_POSE)
        return world
