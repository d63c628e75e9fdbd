"""Start-up time and page response times with a million records.

Usage: python -m bench.million
"""

import json
import random
import sqlite3
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.measure import measure_median_ms, print_table
from bench.station import BRACKET_TOML, fetch_page, run_station_process, write_station
from unglint.runtime.config import load_config
from unglint.runtime.records.database import DATABASE_FILENAME, connect_database
from unglint.runtime.records.writer import RecordWriter

RECORD_COUNT = 1_000_000
FIRST_TIMESTAMP_S = 1_767_225_600  # 2026-01-01
PAGES = (
    "history",
    "history?part_id=123456",
    "history?verdict=no_decision",
    "history?defect_class=bulge",
    "history?since=2026-03-01&before=2026-03-02",
    "history?lot=7&verdict=rework",
    "history?defect_class=pit&verdict=accept&lot=0",
    "history?part_id=0&verdict=no_decision&lot=9",
    "history?older_than=500000",
    "parts/500000",
    "trends",
)
VIEW = {"view": 0, "camera": "top"}
DEFECT_SIZE = {"length_mm": 1, "width_mm": 1, "area_mm2": 1, "perimeter_mm": 3, "zones": []}
DETAILS = {
    "views": [VIEW | {"width": 416, "height": 288}],
    "figures": {"top": {"brightness": 9000, "sharpness": 3, "extinction": 2}},
    "capture_ms": 9,
    "inspect_ms": 9,
}
SETUP_COLUMNS = ("recipe_name", "recipe_sha256", "model_sha256", "calibration_sha256", "backend", "origin", "release")


def insert_row(connection: sqlite3.Connection, table: str, row: Mapping[str, object]) -> None:
    placeholders = ", ".join("?" * len(row))
    connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", list(row.values()))


def populate_database(data_directory: Path) -> None:
    """Record a part every 10 s for four months, a fifth with a defect. The first half have no Part ID.

    The rows are inserted in a single transaction, since the station's writer would flush to disk for every part.
    """
    with closing(RecordWriter(data_directory)) as writer:
        writer.log_startup({}, {})
    rng = random.Random(0)
    with closing(connect_database(data_directory, "rw")) as connection, connection:
        insert_row(connection, "setups", {"setup": 1} | dict.fromkeys(SETUP_COLUMNS, ""))
        for serial in range(1, RECORD_COUNT + 1):
            verdict = rng.choices(["accept", "reject", "rework", "no_decision"], [800, 190, 9, 1])[0]
            trigger_time = time.gmtime(FIRST_TIMESTAMP_S + 10 * serial)
            search_columns = {
                "serial": serial,
                "part_id": serial if serial > RECORD_COUNT / 2 else 0,
                "lot": serial // 100_000,
                "triggered_at": time.strftime("%Y-%m-%dT%H:%M:%S.000+00:00", trigger_time),
                "verdict": verdict,
            }
            defects = []
            if verdict in ("reject", "rework"):
                class_name = rng.choices(["pit", "crack", "bulge"], [900, 99, 1])[0]
                defects.append({"class": class_name, "score": 0.9, "box": [1, 1, 9, 9], **VIEW, **DEFECT_SIZE})
                insert_row(connection, "classes", {"class": class_name, **search_columns})
            other_columns = {
                "acquisition_id": 1,
                "elapsed_ms": 99,
                "judged": verdict,
                "reason": "a reason",
                "challenge": 0,
                "recipe": 1,
                "setup": 1,
                "source": "",
                "defects": json.dumps(defects),
                "details": json.dumps(DETAILS),
            }
            insert_row(connection, "parts", search_columns | other_columns)


def main(directory: Path) -> None:
    station_file = write_station(directory, '[cameras.top]\ndriver = "simulated"', f"[capture]\n{BRACKET_TOML}")
    config = load_config(station_file)
    populate_database(config.data)
    for _ in range(2):  # the first run fills the caches
        start_time = time.perf_counter()
        with run_station_process(station_file, "unglint", "run"):
            startup_s = time.perf_counter() - start_time
            times_ms = {page: measure_median_ms(partial(fetch_page, config.screen.port, page), 0.2) for page in PAGES}
    print_table(["Page", "Time"], ([f"`/{page}`", f"{time_ms:.0f} ms"] for page, time_ms in times_ms.items()))
    database_mb = (config.data / DATABASE_FILENAME).stat().st_size / 1e6
    print(f"Ready in {startup_s:.2f} s; the database is {database_mb:.0f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
