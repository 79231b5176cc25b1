"""The methods that turn a frame into a pose, one to a subpackage, and the modules that they share."""
