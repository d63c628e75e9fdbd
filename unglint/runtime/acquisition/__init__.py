"""The capture plan, its execution on the devices, and the predicted cycle time."""
