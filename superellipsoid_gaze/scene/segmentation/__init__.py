"""Segments one scan into supports and nearly convex segments."""
