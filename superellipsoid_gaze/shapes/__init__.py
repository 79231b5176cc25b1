"""Superellipsoid geometry, the fitted model with its shell, and meshes for drawing."""
