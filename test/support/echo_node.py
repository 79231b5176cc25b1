"""A small node for the tests of the node plumbing: it names the type of each image it gets."""

from dataclasses import dataclass

from std_msgs.msg import String

from gaze_common.errors import GazeError
from gaze_common.nodes.node import IMAGES, OK, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import define_setting


@dataclass(frozen=True)
class EchoSettings:
    rate: float = define_setting(1.0, "A bounded number", low=0.5, high=10.0)
    mode: str = define_setting("a", "A choice", choices=("a", "b"))
    pair: tuple[float, float] = define_setting((0.0, 1.0), "Two numbers", interval=True)


class EchoNode(GazeNode):
    def __init__(self):
        super().__init__("echo_node")
        settings = self.declare_settings(EchoSettings)
        self.set_status(OK, repr(settings))
        self.publisher = self.advertise(String, "heard")
        self.subscribe(IMAGES, "image", self.on_image)

    def on_image(self, message):
        if message.header.frame_id == "bad":
            raise GazeError("a bad frame")
        self.publisher.publish(String(data=type(message).__name__))


def main():
    run_node(EchoNode)
