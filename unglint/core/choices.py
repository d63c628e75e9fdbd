"""Sets of names that both the command line and the settings accept. `unglint --help` imports this module."""

from typing import Literal

BackendName = Literal["auto", "cpu", "cuda"]
Representation = Literal["log", "normalised", "reinhard", "ward", "best_exposure", "three_exposures"]
VerdictName = Literal["accept", "reject", "rework", "no_decision"]
ReviewMark = Literal["right", "wrong"]
