"""Image registration: motion between frames, part location and stitching."""
