"""Frozen values that the station's components exchange: effects, register blocks, codes and state."""
