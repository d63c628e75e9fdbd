"""Statistics of the recent parts: yield, defect positions and image metrics. Pure functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from unglint.runtime.records.part_record import PartRecord

RECENT_PART_COUNT = 10
POSITION_GRID = (12, 8)
"""The number of columns and rows into which a view is divided."""
_MAX_POINT_COUNT = 100
_STAGE_TITLES = {"capture": "Trigger to last frame", "inspect": "Last frame to verdict"}
MetricValues = Mapping[tuple[str, str], float]
"""Image metrics by camera and metric name."""
DefectCell = tuple[str, int, int, int]
"""The camera, the view, and the column and row in `POSITION_GRID`."""


def _count_defect_cells(record: PartRecord) -> Counter[DefectCell]:
    column_count, row_count = POSITION_GRID
    views = {(view["camera"], view["view"]): view for view in record["details"].get("views", ())}
    cell_counts = Counter[DefectCell]()
    for defect in record["defects"]:
        if view := views.get((defect["camera"], defect["view"])):
            left, top, right, bottom = defect["box"]
            column = min(int((left + right) / 2 / view["width"] * column_count), column_count - 1)
            row = min(int((top + bottom) / 2 / view["height"] * row_count), row_count - 1)
            cell_counts[defect["camera"], defect["view"], column, row] += 1
    return cell_counts


@dataclass(frozen=True)
class PartSummary:
    """The fields of a record that trends, alarms and metrics need."""

    serial: int
    part_id: int
    triggered_at: str
    setup: int
    recipe: int
    hashes: tuple[str, str, str]
    """The SHA-256 of the recipe, the models and the calibrations."""
    verdict: str
    reason: str
    class_counts: Mapping[str, int]
    cell_counts: Mapping[DefectCell, int]
    stages_ms: Mapping[str, float]
    metrics: MetricValues

    @classmethod
    def from_record(cls, record: PartRecord) -> "PartSummary":
        """Summarise `record`."""
        details = record["details"]
        stages_ms = {"capture": details.get("capture_ms"), "inspect": details.get("inspect_ms")}
        return cls(
            serial=record["serial"],
            part_id=record["part_id"],
            triggered_at=record["triggered_at"],
            setup=record["setup"],
            recipe=record["recipe"],
            hashes=(record["recipe_sha256"], record["model_sha256"], record["calibration_sha256"]),
            verdict=record["verdict"],
            reason=record["reason"],
            class_counts=Counter(defect["class"] for defect in record["defects"]),
            cell_counts=_count_defect_cells(record),
            stages_ms={stage: duration_ms for stage, duration_ms in stages_ms.items() if duration_ms is not None},
            metrics={
                (camera, name): value
                for camera, camera_metrics in details.get("figures", {}).items()
                for name, value in camera_metrics.items()
            },
        )


def is_production_part(record: PartRecord) -> bool:
    """Return False for challenge parts and manual triggers, which are excluded from the yield."""
    return bool(record["acquisition_id"] and not record["challenge"])


def compute_median_metrics(parts: Sequence[PartSummary]) -> MetricValues:
    """Return the median of each image metric, over the parts that have it."""
    values_by_key = defaultdict(list)
    for part in parts:
        for key, value in part.metrics.items():
            values_by_key[key].append(value)
    return {key: median(values) for key, values in values_by_key.items()}


@dataclass(frozen=True)
class Chart:
    """A line chart with one value for each group of consecutive parts, oldest first."""

    title: str
    groups: list[Sequence[PartSummary]]
    values: list[float]
    unit: str = ""
    baseline: float | None = None

    @property
    def axis_max(self) -> float:
        """The upper limit of the vertical axis, which starts at 0."""
        return 100.0 if self.unit == "%" else 1.25 * max(*self.values, self.baseline or 0, 1e-9)


def _split_into_groups(parts: Sequence[PartSummary], min_size: int = 1) -> list[Sequence[PartSummary]]:
    """Return at most `_MAX_POINT_COUNT` groups. Only the oldest can be smaller than the others."""
    size = max(min_size, math.ceil(len(parts) / _MAX_POINT_COUNT))
    return [parts[max(0, end - size) : end] for end in range(len(parts), 0, -size)][::-1]


def build_charts(parts: Sequence[PartSummary], baseline: MetricValues) -> dict[str, list[Chart]]:
    """Return the charts by section title."""
    yield_charts = []
    if groups := _split_into_groups(parts, RECENT_PART_COUNT):
        percentages = [100 * sum(part.verdict == "accept" for part in group) / len(group) for group in groups]
        yield_charts.append(Chart("Accepted", groups, percentages, "%"))
    for stage, title in _STAGE_TITLES.items():
        if groups := _split_into_groups([part for part in parts if stage in part.stages_ms]):
            durations_ms = [median(part.stages_ms[stage] for part in group) for group in groups]
            yield_charts.append(Chart(title, groups, durations_ms, "ms"))
    drift_charts = []
    for key in sorted({key for part in parts for key in part.metrics}):
        camera, metric_name = key
        groups = _split_into_groups([part for part in parts if key in part.metrics])
        values = [median(part.metrics[key] for part in group) for group in groups]
        drift_charts.append(Chart(f"{metric_name.capitalize()}, {camera}", groups, values, "", baseline.get(key)))
    return {"Yield and cycle time": yield_charts, "Drift": drift_charts}


def count_defects_by_class(parts: Sequence[PartSummary]) -> list[tuple[str, int]]:
    """Return each class name with its defect count, the most frequent first."""
    class_counts = Counter[str]()
    for part in parts:
        class_counts.update(part.class_counts)
    return class_counts.most_common()


def count_defects_by_cell(parts: Sequence[PartSummary]) -> dict[tuple[str, int], Counter[tuple[int, int]]]:
    """Return the defect counts by camera and view, and then by column and row."""
    counts_by_view = defaultdict[tuple[str, int], Counter[tuple[int, int]]](Counter)
    for part in parts:
        for (camera, view, column, row), count in part.cell_counts.items():
            counts_by_view[camera, view][column, row] += count
    return dict(sorted(counts_by_view.items()))
