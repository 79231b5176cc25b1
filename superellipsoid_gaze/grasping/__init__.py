"""Parallel-jaw grasps on a scene's models, each with the probability that it holds."""
