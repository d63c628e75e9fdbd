"""Run a model on an image and return the detected defects."""
