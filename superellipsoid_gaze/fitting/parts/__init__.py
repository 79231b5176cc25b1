"""Decomposes a surface into a few superellipsoids."""
