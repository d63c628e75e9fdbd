"""The alarms for a run of parts that were not accepted, and for drifting image metrics. Pure functions."""

from collections.abc import Sequence

from unglint.runtime.config import ScreenSettings
from unglint.runtime.telemetry.trends import RECENT_PART_COUNT, MetricValues, PartSummary, compute_median_metrics

BASELINE_PART_COUNT = 30
_COMPONENTS_BY_METRIC = {"brightness": "lamp", "sharpness": "focus and the lens", "extinction": "polarisers"}
ALARM_NAMES = ("run", *_COMPONENTS_BY_METRIC)


def detect_alarms(parts: Sequence[PartSummary], baseline: MetricValues, settings: ScreenSettings) -> dict[str, str]:
    """Return the message of each raised alarm, by its name in `ALARM_NAMES`.

    Args:
        parts: The latest parts of one recipe, model and calibration, oldest first.
        baseline: The median image metrics of the first `BASELINE_PART_COUNT` such parts, or empty.
        settings: The thresholds `alarm_run` and `alarm_drift`.
    """
    alarms = {}
    last_parts = parts[-settings.alarm_run :]
    if len(last_parts) == settings.alarm_run and all(part.verdict != "accept" for part in last_parts):
        verdicts = " or ".join(sorted({part.verdict.replace("_", " ") for part in last_parts}))
        alarms["run"] = f"The last {len(last_parts)} parts all got {verdicts}. Check the process and the station."
    for (camera, name), value in compute_median_metrics(parts[-RECENT_PART_COUNT:]).items():
        baseline_value = baseline.get((camera, name))
        if not baseline_value:
            continue
        drift = value / baseline_value - 1
        if abs(drift) > settings.alarm_drift:
            component = _COMPONENTS_BY_METRIC[name]
            alarms[name] = f"The {name} of the camera {camera} has drifted by {drift:+.0%}. Check the {component}."
    return alarms
