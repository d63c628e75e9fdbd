"""Challenge parts: when they are due, and what their verdicts mean. Each recipe has its own checks."""

from collections.abc import Mapping

from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.config import ChallengeSchedule
from unglint.runtime.control.plc_results import RecipeSummary
from unglint.runtime.messages.state import ChallengeState, PartContext


def invalidate_check(state: ChallengeState) -> ChallengeState:
    """Return `state` without credit for any earlier challenge part."""
    return state.model_copy(update={"valid": False, "correct_part_ids": ()})


def explain_misjudgement(part_id: int, result: InspectionResult, recipe: RecipeSummary) -> str | None:
    """Return why `result` is wrong for the challenge part `part_id`, or None if it is correct."""
    is_good = part_id in recipe.good_challenge_ids
    expected_verdicts = (Verdict.ACCEPT,) if is_good else (Verdict.REJECT, Verdict.REWORK)
    if result.verdict not in expected_verdicts:
        return f"the challenge part {part_id} got {result.verdict.value}"
    if is_good or not recipe.bad_challenge_ids:
        return None
    if part_id not in recipe.bad_challenge_ids:
        return f"the challenge part {part_id} is in neither bad_challenge_parts nor good_challenge_ids"
    miss = recipe.explain_challenge_miss(part_id, result.findings)
    return miss and f"on the challenge part {part_id}, {miss}"


class ChallengeTracker:
    """The checks of all recipes. No I/O and no clock."""

    def __init__(
        self, states_by_recipe: Mapping[int, ChallengeState], has_error: bool, schedule: ChallengeSchedule
    ) -> None:
        self.states_by_recipe = dict(states_by_recipe)
        self.has_error = has_error
        """Error 3 is raised and not yet cleared."""
        self._schedule = schedule

    def get_state(self, recipe_number: int) -> ChallengeState:
        """Return the state of one recipe's checks."""
        return self.states_by_recipe.get(recipe_number, ChallengeState())

    def _update_state(self, recipe_number: int, **changes: object) -> None:
        self.states_by_recipe[recipe_number] = self.get_state(recipe_number).model_copy(update=changes)

    def explain_failure_inhibit(self, recipe_number: int) -> str | None:
        """Return why a failed check prevents accepts under this recipe, or None.

        The cause may be the lamp or the lens, so a failure also holds each other recipe until that one passes a check.
        """
        passed_serial = self.get_state(recipe_number).passed_serial
        for failed_recipe, state in self.states_by_recipe.items():
            if state.failed_serial > passed_serial:
                return f"a challenge part was misjudged under recipe {failed_recipe}, and no check has passed since"
        return None

    def _is_scheduled(self, recipe_number: int, wall_clock_s: float) -> bool:
        schedule = self._schedule
        if not (schedule.every_parts or schedule.every_hours or schedule.at_changeover):
            return False
        state = self.get_state(recipe_number)
        is_due_by_count = schedule.every_parts is not None and state.parts_since >= schedule.every_parts
        # A clock that was set back must not postpone the check.
        elapsed_hours = abs(wall_clock_s - state.passed_at) / 3600
        is_due_by_time = schedule.every_hours is not None and elapsed_hours >= schedule.every_hours
        return not state.valid or is_due_by_count or is_due_by_time

    def is_due(self, recipe_number: int, wall_clock_s: float) -> bool:
        """Return whether the schedule or a failed check asks for challenge parts."""
        return self._is_scheduled(recipe_number, wall_clock_s) or bool(self.explain_failure_inhibit(recipe_number))

    def explain_overdue_inhibit(self, recipe_number: int, wall_clock_s: float) -> str | None:
        """Return why the schedule prevents an accept of the next product part, or None."""
        has_used_grace = self.get_state(recipe_number).parts_late >= self._schedule.grace_parts
        if has_used_grace and self._is_scheduled(recipe_number, wall_clock_s):
            return "a challenge part is overdue"
        return None

    def count_product(self, recipe_number: int, wall_clock_s: float) -> None:
        """Count one product part against the schedule."""
        state = self.get_state(recipe_number)
        parts_late = state.parts_late + 1 if self._is_scheduled(recipe_number, wall_clock_s) else 0
        self._update_state(recipe_number, parts_since=state.parts_since + 1, parts_late=parts_late)

    def record_changeover(self, recipe_number: int) -> None:
        """Restart the check of a recipe that becomes active, or whose files have changed."""
        is_valid = self.get_state(recipe_number).valid and not self._schedule.at_changeover
        self._update_state(recipe_number, valid=is_valid, correct_part_ids=())

    def record_failure(self, context: PartContext) -> None:
        """Fail the check of the part's recipe, and restart the checks that other recipes have begun."""
        for recipe_number in self.states_by_recipe:
            self._update_state(recipe_number, correct_part_ids=())
        self.has_error = True
        self._update_state(context.recipe, valid=False, failed_serial=context.serial)

    def record_success(self, context: PartContext, recipe: RecipeSummary) -> bool:
        """Count a correctly judged challenge part, and return whether it completes the check.

        A check needs every listed bad part, or any bad part if none is listed, and a good part if any is listed.
        """
        part_ids = {*self.get_state(context.recipe).correct_part_ids, context.part_id}
        has_bad_parts = bool(part_ids - recipe.good_challenge_ids) and recipe.bad_challenge_ids <= part_ids
        has_good_part = not recipe.good_challenge_ids or bool(part_ids & recipe.good_challenge_ids)
        if not (has_bad_parts and has_good_part):
            self._update_state(context.recipe, correct_part_ids=tuple(sorted(part_ids)))
            return False
        passed_state = ChallengeState(valid=True, passed_serial=context.serial, passed_at=context.triggered_at)
        self.states_by_recipe[context.recipe] = passed_state
        return True
