"""Network architectures, their building blocks and their losses."""
