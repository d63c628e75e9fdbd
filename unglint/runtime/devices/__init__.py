"""Cameras and axes."""
