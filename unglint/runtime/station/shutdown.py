"""A stop during a storage fault: save what can be saved, and name the rest."""

import time
from pathlib import Path

import structlog

from unglint.runtime.control.controller import Controller
from unglint.runtime.control.write_buffer import WriteBuffer
from unglint.runtime.messages.effects import SaveState
from unglint.runtime.messages.events import Event, SaveFinished, StorageFailed, Timestamps
from unglint.runtime.records.journal import JOURNAL_FILENAME
from unglint.runtime.records.writer import RecordWriter

log = structlog.get_logger()


def save_remaining_records(controller: Controller, writer: RecordWriter) -> None:
    """Make a last attempt at whatever is not in the database. The workers must have ended."""

    def apply_event(event: Event) -> None:
        for effect in controller.handle_event(event, Timestamps(time.monotonic(), time.time())):
            if isinstance(effect, SaveState):
                controller.write_buffer.finish_save(writer.save_state(effect))

    if message := writer.check_health():
        apply_event(StorageFailed(message))
    if save := controller.begin_final_save():
        apply_event(SaveFinished(writer.save_state(save)))


def report_storage_fault(write_buffer: WriteBuffer, writer: RecordWriter, data_directory: Path) -> str:
    """Log each record that is not in the database, and return a summary for the exit message."""
    journaled_serials: list[str] = []
    lost_serials: list[str] = []
    for serial, record in write_buffer.pending_records.items():
        is_journaled = write_buffer.is_journaled(record)
        (journaled_serials if is_journaled else lost_serials).append(str(serial))
        log.error(
            "record_deferred" if is_journaled else "record_not_saved",
            **record.context.model_dump(include={"serial", "acquisition_id", "part_id", "lot", "recipe"}),
            **record.result.to_json_dict() | {"verdict": record.plc_result.verdict.value},
        )
    sentences = [f"The station stopped during a storage fault: {write_buffer.error}."]
    if journaled_serials:
        journal_path = data_directory / JOURNAL_FILENAME
        sentences.append(f"The next start adds these records from {journal_path}: {', '.join(journaled_serials)}.")
    if lost_serials:
        sentences.append(f"These records could not be saved, and are only in the log: {', '.join(lost_serials)}.")
    if writer.needs_rebuild:
        sentences.append("The database could not be written again. Restore a backup.")
    elif not write_buffer.pending_records:
        sentences.append("No record is waiting to be saved.")
    return " ".join(sentences)
