"""The station's decision logic, without I/O or a clock."""
