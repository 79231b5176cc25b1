"""The simulation's nodes. sim.launch.py starts them, and so do the demo, tests and benchmarks without it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from active_gaze.launching import stages
from active_gaze.launching.arguments import SimArguments

if TYPE_CHECKING:
    from gaze_common.nodes.graph import NodeGraph, NodeProcess

PORT_TIMEOUT = 240.0  # seconds; a first start compiles kernels
PORT_CLIENTS = ("simulated_camera", "head_driver")  # they start once simulated_world has created the head's port
REMAPPINGS = {"gaze_planner": {"corrected/pose": "~/no_gate"}}  # the simulated range sensor is not on the head


@dataclass(frozen=True)
class SimulationGraph:
    arguments: SimArguments
    parameters: dict[str, stages.Parameters]  # by executable, in start order

    def start(self, processes: "NodeGraph", *names: str) -> "dict[str, NodeProcess]":
        """Starts the named nodes, or all. Nothing restarts them."""
        started, port = {}, Path(self.arguments.port)
        for name in (name for name in self.parameters if name in names or not names):
            if name in PORT_CLIENTS:
                processes.wait_until(port.exists, f"{port} to appear", PORT_TIMEOUT)
            started[name] = processes.start(
                name,
                self.parameters[name],
                files=stages.get_parameter_files(self.arguments),
                remap=REMAPPINGS.get(name),
                namespace=self.arguments.namespace,
            )
        return started


def build_simulation_graph(arguments: SimArguments) -> SimulationGraph:
    """Returns this package's nodes of sim.launch.py. The map must exist."""
    world, camera = stages.make_simulator_parameters(arguments)
    parameters: dict[str, stages.Parameters] = {
        "simulated_world": world,
        "edge_features": {"map": arguments.map},
        "pose_network": stages.make_network_parameters(arguments),
        "consistency_gate": stages.make_head_parameters(arguments),
        "gaze_planner": stages.make_planner_parameters(arguments),
        **({"bag_recorder": stages.make_recorder_parameters(arguments)} if arguments.record else {}),
        "simulated_camera": camera,
        "head_driver": stages.make_head_driver_parameters(arguments),
    }
    return SimulationGraph(arguments, parameters)
