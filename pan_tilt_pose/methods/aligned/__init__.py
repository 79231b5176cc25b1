"""The default method: the network proposes orientations, alignment refines them, and verification accepts one."""
