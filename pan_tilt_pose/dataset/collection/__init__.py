"""Collecting a data set with a head and a camera."""
