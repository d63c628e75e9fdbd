"""The simulated cell: parts, light, sensor and motion."""
