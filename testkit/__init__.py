"""Inputs and reference results that both tests/ and bench/ use, so that neither imports the other."""
