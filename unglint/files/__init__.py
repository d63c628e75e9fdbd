"""Reading and writing of images, captures, calibrations and settings files."""
