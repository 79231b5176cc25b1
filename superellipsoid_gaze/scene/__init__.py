"""From scans to a scene: supports, segmentation, objects and their identity."""
