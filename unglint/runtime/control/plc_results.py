"""From a part's findings to the result registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from unglint.inspection.result import Finding, Verdict
from unglint.runtime.messages.registers import VERDICT_CODES, StatusBlock
from unglint.runtime.messages.state import PartContext, PlcResult


@dataclass(frozen=True)
class RecipeSummary:
    """All that the controller knows of a recipe."""

    time_limit_s: float
    get_class_number: Callable[[str], int] = lambda _class_name: 0
    good_challenge_ids: frozenset[int] = frozenset()
    identity: str = ""
    """Changes with the recipe, its models and the calibrations."""
    bad_challenge_ids: frozenset[int] = frozenset()
    """Empty if the recipe does not list its known bad parts."""
    explain_challenge_miss: Callable[[int, Sequence[Finding]], str | None] = lambda _part_id, _findings: None
    """Given a listed Part ID and its findings, returns why they do not show its known defects, or None if they do."""


def create_plc_result(
    verdict: Verdict, findings: Sequence[Finding], recipe: RecipeSummary, elapsed_s: float
) -> PlcResult:
    """Return the result registers for `findings`, of which the first is the worst."""
    worst = findings[0] if findings else None
    return PlcResult(
        verdict=verdict,
        defects=len(findings),
        worst_class=recipe.get_class_number(worst.defect.label) if worst else 0,
        worst_size_um=round(1000 * worst.size.length) if worst and worst.size.unit == "mm" else 0,
        elapsed_ms=round(1000 * elapsed_s),
    )


def apply_plc_result(status: StatusBlock, context: PartContext, plc_result: PlcResult) -> StatusBlock:
    """Return `status` with its result registers filled."""
    return replace(
        status,
        result_id=context.acquisition_id,
        part_id=context.part_id,
        result_recipe=context.recipe,
        verdict=VERDICT_CODES[plc_result.verdict],
        defects=plc_result.defects,
        worst_class=plc_result.worst_class,
        worst_size_um=plc_result.worst_size_um,
        elapsed_ms=plc_result.elapsed_ms,
    )
