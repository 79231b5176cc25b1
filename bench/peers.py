"""Both jobs beside their peers, in one run: `python -m bench.peers [PANORAMA PANORAMA...]`."""

import numpy as np

from bench import pose_peers, shape_peers

if __name__ == "__main__":
    pose_peers.main()
    print()
    shape_peers.compare_fitters(shape_peers.PEERS, shape_peers.CASES, np.random.default_rng(0))
