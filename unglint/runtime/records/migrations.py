"""The record database's schema, as one migration step per format version.

A released step never changes. It uses only SQL and literal JSON keys, so that it does not depend on current classes.
"""

import json
import sqlite3
from collections.abc import Callable

_SCHEMA_VERSION_1 = """
CREATE TABLE setups (
    setup INTEGER PRIMARY KEY,
    recipe_name TEXT NOT NULL,
    recipe_sha256 TEXT NOT NULL,
    model_sha256 TEXT NOT NULL,
    calibration_sha256 TEXT NOT NULL,
    backend TEXT NOT NULL,
    origin TEXT NOT NULL,
    release TEXT NOT NULL,
    UNIQUE (recipe_name, recipe_sha256, model_sha256, calibration_sha256, backend, origin, release)
);
CREATE TABLE parts (
    serial INTEGER PRIMARY KEY,
    acquisition_id INTEGER NOT NULL,
    part_id INTEGER NOT NULL,
    lot INTEGER NOT NULL,
    triggered_at TEXT NOT NULL,
    elapsed_ms INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    judged TEXT NOT NULL,
    reason TEXT NOT NULL,
    challenge INTEGER NOT NULL,
    recipe INTEGER NOT NULL,
    setup INTEGER NOT NULL REFERENCES setups,
    source TEXT NOT NULL,
    defects TEXT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX by_time ON parts (triggered_at);
CREATE INDEX by_verdict ON parts (verdict, triggered_at);
CREATE INDEX by_part_id ON parts (part_id, triggered_at, serial, verdict, lot);
CREATE INDEX by_lot ON parts (lot, triggered_at, serial, verdict);
CREATE INDEX by_setup ON parts (setup);
CREATE TABLE classes (
    class TEXT NOT NULL COLLATE NOCASE,
    triggered_at TEXT NOT NULL,
    serial INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    part_id INTEGER NOT NULL,
    lot INTEGER NOT NULL,
    PRIMARY KEY (class, triggered_at, serial)
) WITHOUT ROWID;
CREATE TABLE marks (serial INTEGER NOT NULL, marked_at TEXT NOT NULL, mark TEXT NOT NULL, note TEXT NOT NULL);
CREATE INDEX marks_by_part ON marks (serial);
CREATE TABLE changes (changed_at TEXT NOT NULL, event TEXT NOT NULL, details TEXT NOT NULL);
CREATE INDEX changes_by_event ON changes (event);
CREATE TABLE memory (only INTEGER PRIMARY KEY CHECK (only = 1), content TEXT NOT NULL);
"""


def _create_version_1(connection: sqlite3.Connection) -> None:
    for statement in _SCHEMA_VERSION_1.split(";"):
        connection.execute(statement)


def _migrate_to_version_2(connection: sqlite3.Connection) -> None:
    """Add the revision of the saved state, and store the challenge state per recipe."""
    connection.execute("ALTER TABLE memory ADD COLUMN revision INTEGER NOT NULL DEFAULT 0")
    row = connection.execute("SELECT content FROM memory").fetchone()
    if row is None:
        return
    state = json.loads(row[0])
    old_checks = state["checks"]
    checks = {key: old_checks[key] for key in ("valid", "passed_serial", "passed_at", "parts_since", "parts_late")}
    state["checks"] = {str(state["recipe"]): checks}
    state["challenge_error"] = old_checks["failed"]
    # Version 1 forgot a failure on Clear Error, but its log shows whether a check has passed since.
    last_check = connection.execute(
        "SELECT event, serial, recipe FROM changes JOIN parts ON serial = json_extract(changes.details, '$.serial') "
        "WHERE event IN ('challenge_failed', 'challenge_passed') ORDER BY changes.rowid DESC"
    ).fetchone()
    if last_check and last_check[0] == "challenge_failed":
        state["checks"].setdefault(str(last_check[2]), {})["failed_serial"] = last_check[1]
    elif old_checks["failed"]:
        checks["failed_serial"] = state["serial"]
    connection.execute("UPDATE memory SET content = ?", [json.dumps(state)])


_MIGRATION_STEPS: tuple[Callable[[sqlite3.Connection], None], ...] = (_create_version_1, _migrate_to_version_2)
FORMAT_VERSION = len(_MIGRATION_STEPS)


def migrate_database(connection: sqlite3.Connection, stored_version: int) -> None:
    """Bring a database from `stored_version` (0 if empty) to `FORMAT_VERSION`, in one transaction."""
    if stored_version == FORMAT_VERSION:
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for run_step in _MIGRATION_STEPS[stored_version:]:
            run_step(connection)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
