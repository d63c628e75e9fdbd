"""Whether a degraded lens or lamp causes no decision before it causes escapes.

Usage: python -m bench.degradation [PART_COUNT]
"""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial

from bench.measure import print_table
from testkit import degradation
from unglint.files.capture import Capture
from unglint.inspection.inspector import Inspector
from unglint.inspection.recipe import Recipe
from unglint.kernels.backend import CpuBackend

CONDITIONS = (
    ("lamp at {:.0%}", degradation.dim_lamp, (1, 0.85, 0.7, 0.5, 0.3)),
    ("defocus of {} px", degradation.apply_defocus, (0.4, 0.6, 0.8, 1.2, 2)),
    ("oil film that scatters {:.0%}", degradation.apply_oil_film, (0.1, 0.2, 0.3, 0.5, 0.7)),
    ("oil drop {} px in radius, on the defect", degradation.apply_oil_drop, (15, 25, 40, 80)),
)


def count_verdicts(inspector: Inspector, seeds: range, degrade: degradation.Degradation) -> Counter[str]:
    captures = (Capture((degradation.generate_shot(seed, degrade),), "simulated") for seed in seeds)
    return Counter(inspector.inspect_capture(capture).verdict.value for capture in captures)


def measure_conditions(bad_part_count: int) -> Iterator[list[object]]:
    """Yield a table row for every level of every condition. There is a good part for every four bad parts."""
    inspector = Inspector(Recipe.model_validate(degradation.RECIPE), CpuBackend())
    bad_seeds = range(1001, 1001 + 2 * bad_part_count, 2)
    good_seeds = range(1000, 1000 + bad_part_count // 2, 2)
    for title, degrade, levels in CONDITIONS:
        for level in levels:
            bad_counts = count_verdicts(inspector, bad_seeds, partial(degrade, level))
            good_counts = count_verdicts(inspector, good_seeds, partial(degrade, level))
            yield [
                title.format(level),
                bad_counts["reject"],
                bad_counts["no_decision"],
                bad_counts["accept"],
                f"{good_counts['accept']} of {good_counts.total()}",
            ]


if __name__ == "__main__":
    header = ["Condition", "Bad: rejected", "Bad: no decision", "Bad: accepted", "Good: accepted"]
    print_table(header, measure_conditions(int(sys.argv[1]) if len(sys.argv) > 1 else 100))
