"""The CPU's fusion loops."""
