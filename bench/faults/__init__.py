"""The fault campaign: a PLC feeds parts to the real station while faults are injected, and checks its invariants."""
