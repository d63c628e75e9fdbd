"""Transports between the station and a PLC, and the tag tables."""
