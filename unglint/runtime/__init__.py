"""The live station."""
