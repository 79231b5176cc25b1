"""What is stored of a trained map, and the training entry point."""
