"""Modbus TCP and RTU, as server and as client."""
