import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from unglint import write_image

FILE_STEM = "a\nb\x1b]0;c\x07\u202e[bold]\udce9"
ESCAPED_STEM = r"a\nb\x1b]0;c\x07\u202e[bold]\xe9"


def test_inspect_prints_a_line_per_part_and_faithful_json(tmp_path, run_unglint):
    path = tmp_path / f"{FILE_STEM}.png"
    path.write_bytes(b"damaged")
    process = run_unglint("inspect", tmp_path, "--model", "bundled", status=2)
    for output in (process.stdout, process.stderr.splitlines()[-1]):
        (line,) = output.splitlines()
        assert ESCAPED_STEM in line and line.isprintable()
    process = run_unglint("inspect", tmp_path, "--model", "bundled", "--json", status=2)
    assert json.loads(process.stdout)["source"] == str(path)


def test_fuse_table_escapes_file_names(tmp_path, run_unglint):
    write_image(path := tmp_path / f"{FILE_STEM}.png", np.random.default_rng(0).integers(0, 200, (32, 32), np.uint8))
    process = run_unglint("fuse", path, "-o", tmp_path / "out.tiff", "--compare", tmp_path / "compare.png")
    assert f"\n{ESCAPED_STEM}.png " in process.stdout


def test_usage_error_escapes_arguments(run_unglint):
    stderr = run_unglint("run", "station.toml", FILE_STEM, status=2).stderr
    assert "\u202e" not in stderr and "\x07" not in stderr and "[bold]" in stderr


def test_progress_bar_shows_markup_and_controls_literally():
    script = f"""
from unglint.cli.console import print_lines, show_progress
with show_progress("[/title]") as report_progress:
    report_progress(0.5, {FILE_STEM!a})
    print_lines("[/line] :smile: " + "x " * 200)
"""
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    process = subprocess.Popen([sys.executable, "-c", script], stdout=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    output = b""
    with suppress(OSError):  # EIO marks the end of a pseudo-terminal's output
        while data := os.read(controller, 4096):
            output += data
    os.close(controller)
    assert process.wait() == 0, output
    assert f"[/title] {ESCAPED_STEM}" in output.decode()
    assert "[/line] :smile: " + "x " * 199 in output.decode()


@pytest.mark.parametrize(("note", "message"), [("caf\udce9", "not UTF-8"), ("x" * 1001, "1000")], ids=["bytes", "long"])
def test_invalid_note_is_refused(run_unglint, note, message):
    assert message in run_unglint("records", "mark", "station.toml", 1, "right", "--note", note, status=2).stderr
