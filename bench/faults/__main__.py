"""The fault campaign.

Usage: python -m bench.faults [INJECTIONS] [SEED]

Half of the injections are one fault, and half are two at once. It exits with 1 if an invariant is violated.
"""

import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from bench.faults.campaign import Campaign
from bench.faults.invariants import Loss, Violation
from bench.measure import print_table

injection_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
with tempfile.TemporaryDirectory() as directory, closing(Campaign(Path(directory), seed)) as campaign:
    campaign.run_injections([campaign.draw_faults() for _ in range(injection_count)])
checker = campaign.checker
columns = ["injections", "accept", "reject", "no_decision"]
tallies = {**dict(sorted(campaign.tallies.items())), "all": campaign.totals}
print_table(
    ["Fault", *columns], ([fault, *(Counter(tally)[key] for key in columns)] for fault, tally in tallies.items())
)
print_table(["Invariant violated", "Times"], ((item.value, checker.violations[item]) for item in Violation))
print_table(["Other loss", "Times"], ((item.value, checker.losses[item]) for item in Loss))
sys.exit(checker.violations.total() > 0)
