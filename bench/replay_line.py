"""Verdicts of `unglint run` on labelled images, with mbpoll as the PLC, against those of `unglint inspect`.

Usage: python -m bench.replay_line DATA MODEL
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.measure import build_command
from bench.station import run_station_process, write_station
from unglint.datasets.reader import read_dataset
from unglint.runtime.config import load_config
from unglint.runtime.messages.registers import VERDICTS_BY_CODE

CAMERA_TOML = '[cameras.top]\ndriver = "replay"\npath = "images"\nselect = "by_part_id"'
COMMAND_ADDRESS = 0
STATUS_ADDRESS = 100


def run_mbpoll(port: int, address: int, *values: int) -> list[int]:
    """Write `values` at `address`. Without values, read and return 24 registers."""
    read_options = [] if values else ["-c", 24]
    arguments = ["-1", "-0", "-o", 10, "-p", port, "-r", address, *read_options, "127.0.0.1", *values]
    output = subprocess.run(["mbpoll", *map(str, arguments)], capture_output=True, text=True, check=True).stdout
    return [int(value) for value in re.findall(r"^\[\d+\]:\s+(\d+)", output, re.MULTILINE)]


def inspect_with_mbpoll(port: int, part_id: int) -> str:
    """Run the handshake of docs/plc.md for a part, and return its verdict."""
    for control_word, status_bit in ((1, 0), (3, 1), (1, 11)):  # Trigger Ready, Trigger Ack, Results Valid
        run_mbpoll(port, COMMAND_ADDRESS, control_word, 0, 0, 0, part_id)
        while not (status_words := run_mbpoll(port, STATUS_ADDRESS))[0] >> status_bit & 1:
            time.sleep(0.02)
    run_mbpoll(port, COMMAND_ADDRESS, 9)
    assert status_words[9] == part_id
    return VERDICTS_BY_CODE[status_words[7]].value


def main(dataset_directory: Path, model_path: Path, working_directory: Path) -> None:
    samples = read_dataset(dataset_directory).samples
    image_directory = working_directory / "images"
    image_directory.mkdir()
    for part_id, sample in enumerate(samples, 1):
        (image_directory / f"{part_id}{sample.path.suffix}").symlink_to(sample.path.resolve())
    station_file = write_station(working_directory, CAMERA_TOML, "", "heartbeat_timeout_s = 0")
    (working_directory / "recipes" / "part.toml").write_text(f"model = {json.dumps(str(model_path))}")
    port = load_config(station_file).plc.port
    with run_station_process(station_file, "unglint", "run"):
        station_verdicts = [inspect_with_mbpoll(port, part_id) for part_id in range(1, len(samples) + 1)]
    output = subprocess.check_output(build_command("inspect", image_directory, "--model", model_path, "--json"))
    file_verdicts = [json.loads(line)["verdict"] for line in output.splitlines()]
    match_count = sum(actual == expected for actual, expected in zip(station_verdicts, file_verdicts, strict=True))
    print(f"{match_count} of {len(samples)} verdicts equal those of inspect.")
    bad_counts: Counter[str] = Counter()
    good_counts: Counter[str] = Counter()
    for sample, verdict in zip(samples, station_verdicts, strict=True):
        counts = bad_counts if sample.labels else good_counts
        counts[verdict] += 1
    print(f"Escapes: {bad_counts['accept']} of {bad_counts.total()}")
    print(f"False rejects: {good_counts.total() - good_counts['accept']} of {good_counts.total()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), Path(temporary_directory))
