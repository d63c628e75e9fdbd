"""The Prometheus metrics."""

from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from unglint.runtime.messages.registers import VERDICTS_BY_CODE, StatusBit
from unglint.runtime.messages.station_api import StationSnapshot
from unglint.runtime.telemetry.alarms import ALARM_NAMES
from unglint.runtime.telemetry.trends import PartSummary

_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_GAUGE_DESCRIPTIONS = {
    "unglint_state": "As register 102.",
    "unglint_error_code": "As register 103.",
    "unglint_recipe": "The active recipe.",
    "unglint_plc_online": "1 while the PLC's heartbeat changes.",
    "unglint_simulated": "1 if the frames are simulated or replayed.",
    "unglint_accept_inhibited": "1 while no part can be accepted until a challenge check passes.",
    "unglint_loop_age_seconds": "Since the main loop last ran.",
}


class StationMetrics:
    """The metrics of one station, in a separate registry. It is thread-safe."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self._registry = registry
        self._parts = Counter("unglint_parts", "Parts of the product, by verdict.", ["verdict"], registry=registry)
        self._defects = Counter("unglint_defects", "Defects, by class.", ["class"], registry=registry)
        self._stages = Histogram(
            "unglint_stage_seconds", "Time by stage.", ["stage"], buckets=_BUCKETS_S, registry=registry
        )
        self._image_metrics = Gauge(
            "unglint_image_figure", "Of the last part.", ["camera", "figure"], registry=registry
        )
        self._alarms = Gauge("unglint_alarm", "1 while the alarm is raised.", ["kind"], registry=registry)
        self._gauges = {name: Gauge(name, text, registry=registry) for name, text in _GAUGE_DESCRIPTIONS.items()}
        for verdict in VERDICTS_BY_CODE.values():
            self._parts.labels(verdict.value)
        self.set_alarms(())

    def count_part(self, part: PartSummary) -> None:
        """Add a production part to the counters, and set the image metrics to its values."""
        self._parts.labels(part.verdict).inc()
        for class_name, defect_count in part.class_counts.items():
            self._defects.labels(class_name).inc(defect_count)
        for stage, duration_ms in part.stages_ms.items():
            self._stages.labels(stage).observe(duration_ms / 1000)
        for labels, value in part.metrics.items():
            self._image_metrics.labels(*labels).set(value)

    def set_alarms(self, raised_names: Collection[str]) -> None:
        """Set the gauges of the alarms in `raised_names` to 1, and the others to 0."""
        for name in ALARM_NAMES:
            self._alarms.labels(name).set(name in raised_names)

    def generate_exposition(self, snapshot: StationSnapshot, loop_age_s: float) -> bytes:
        """Return all metrics in Prometheus's text format, with the state gauges taken from `snapshot`."""
        status = snapshot.status
        values = {
            "unglint_state": status.state,
            "unglint_error_code": status.error,
            "unglint_recipe": status.recipe,
            "unglint_plc_online": bool(status.bits & StatusBit.ONLINE),
            "unglint_simulated": bool(status.bits & StatusBit.SIMULATED),
            "unglint_accept_inhibited": bool(snapshot.accept_inhibit),
            "unglint_loop_age_seconds": loop_age_s,
        }
        for name, value in values.items():
            self._gauges[name].set(value)
        return generate_latest(self._registry)
