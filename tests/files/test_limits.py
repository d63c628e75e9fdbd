import json
import os
import resource
import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile

from unglint import InputError, read_image, write_image
from unglint.cli import main
from unglint.files import images
from unglint.files.capture import load_capture
from unglint.files.manifest import MAX_MANIFEST_BYTES


@pytest.fixture
def forbidden_decoding(monkeypatch):
    monkeypatch.setattr(images, "_decode_pages", lambda path: pytest.fail(f"{path} was decoded"))


def write_manifest(directory, shot_files):
    shots = [
        {"view": view, "camera": "top", "frames": [{"file": f"frames/{file}", "white": 250} for file in files]}
        for view, files in enumerate(shot_files)
    ]
    (directory / "capture.json").write_text(json.dumps({"format_version": 1, "origin": "camera", "shots": shots}))


def write_large_frames(directory, frame_count):
    """Write one sparse TIFF that decodes to 3.2 GB, and return the names of `frame_count` links to it."""
    directory.mkdir(exist_ok=True)
    tifffile.imwrite(directory / "large.tiff", shape=(20_000, 20_000), dtype="f8")
    names = [f"{index}.tiff" for index in range(frame_count)]
    for name in names:
        (directory / name).symlink_to("large.tiff")
    return names


@pytest.mark.parametrize(
    ("shot_files", "message"),
    [
        ([["a.tiff"] * 60_000], "60000 frames; the limit is 1024"),
        ([["a.tiff"]] * 20_001, "20001 shots; the limit is 20000"),
        ([["a.tiff"] * 1000] * 3, "frames/a.tiff 3000 times"),
    ],
    ids=["frames", "shots", "repeated file"],
)
def test_oversized_manifest_is_refused_before_decoding(tmp_path, forbidden_decoding, shot_files, message):
    write_image(tmp_path / "frames/a.tiff", np.zeros((4, 4), np.uint8))
    write_manifest(tmp_path, shot_files)
    with pytest.raises(InputError, match=message):
        load_capture(tmp_path)


def test_manifest_over_the_size_limit_is_refused_unparsed(tmp_path):
    (tmp_path / "capture.json").touch()
    os.truncate(tmp_path / "capture.json", MAX_MANIFEST_BYTES + 1)
    with pytest.raises(InputError, match="MB; the limit is 128"):
        load_capture(tmp_path)


def test_capture_larger_than_memory_is_refused_before_decoding(tmp_path, forbidden_decoding):
    write_manifest(tmp_path, [write_large_frames(tmp_path / "frames", 1000)])
    with pytest.raises(InputError, match="this computer's memory"):
        load_capture(tmp_path)


def test_shot_at_the_frame_limit_loads(tmp_path):
    write_image(tmp_path / "frames/a.png", np.zeros((2, 2), np.uint8))
    names = [f"{index}.png" for index in range(1024)]
    for name in names:
        (tmp_path / "frames" / name).symlink_to("a.png")
    write_manifest(tmp_path, [names])
    assert len(load_capture(tmp_path).shots[0].frames) == 1024


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fuse", *["pages.tiff"] * 1025], "limit for fusion is 1024"),
        (["fuse", *["pages.tiff"] * 21], "limit for fusion is 1024"),
        (["stitch", *["pages.tiff"] * 3], "without --positions is 100"),
        (["fuse", *["large.tiff"] * 1000], "this computer's memory"),
        (["stitch", *["large.tiff"] * 1000, "--positions", "0,0 " * 1000], "this computer's memory"),
    ],
    ids=["fuse files", "fuse pages", "stitch pages", "fuse bytes", "stitch bytes"],
)
def test_file_lists_are_refused_before_decoding(tmp_path, monkeypatch, capsys, forbidden_decoding, arguments, message):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("pages.tiff", np.zeros((50, 8, 8), np.uint8))
    write_large_frames(tmp_path, 0)
    monkeypatch.setattr(sys, "argv", ["unglint", *arguments, "-o", "result.tiff"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.tiff", "a.png"])
def test_allocation_failure_is_not_reported_as_a_damaged_file(tmp_path, name):
    path = tmp_path / name
    cv2.imwrite(str(path), np.zeros((8000, 8000), np.uint8))
    assert read_image(path).shape == (8000, 8000)
    script = f"""
import resource
from unglint.files.images import read_image
used_bytes = int(open("/proc/self/statm").read().split()[0]) * {resource.getpagesize()}
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 30_000_000, -1))
read_image({str(path)!r})
"""
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "MemoryError: " in stderr
    assert "InputError" not in stderr
