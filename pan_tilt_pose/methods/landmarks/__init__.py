"""The `translation` method: the network proposes poses, and corners of known depth refine and verify them.

A *state* is true pan and tilt in radians, then x and y in metres. Pan is the heading from +x, positive left.
"""
