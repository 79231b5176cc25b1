"""Next-best-view planning."""
