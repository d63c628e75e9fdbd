"""The measurement of a camera, its lamp and its polariser during commissioning."""
