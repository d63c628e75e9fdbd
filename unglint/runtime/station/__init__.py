"""The live station: its event loop, its workers and its loaded recipes."""
