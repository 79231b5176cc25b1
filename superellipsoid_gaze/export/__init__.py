"""A scene as meshes, for files, simulators and MoveIt."""
