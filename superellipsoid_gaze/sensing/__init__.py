"""Range measurements: scans and the free space that they observe."""
