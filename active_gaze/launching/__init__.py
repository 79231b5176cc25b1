"""Validates the launch files' arguments, and derives each node's parameters from them.

`ros2 launch` imports this under the system's Python, which may lack our libraries, so it uses the standard one only.
`actions` alone needs ROS.
"""
