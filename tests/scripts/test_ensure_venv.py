"""How `make` chooses its Python, in a copy of the Makefile whose PATH has only the interpreters that a test adds."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
INTERPRETER = Path(sys._base_executable).resolve()
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
NEXT_VERSION = f"{sys.version_info.major}.{sys.version_info.minor + 1}"


class Checkout:
    def __init__(self, directory, find_program):
        self.directory = directory
        self.venv = directory / ".venv"
        self.bin_directory = directory / "bin"
        self.bin_directory.mkdir()
        for name in ("make", "cat", "dirname", "sort", "uname"):
            (self.bin_directory / name).symlink_to(find_program(name))
        shutil.copy(REPOSITORY_ROOT / "Makefile", directory)
        shutil.copytree(REPOSITORY_ROOT / "scripts", directory / "scripts")
        (directory / ".python-version").write_text(VERSION)

    def add_interpreter(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(INTERPRETER)

    def run_make(self, *arguments):
        environment = {"PATH": str(self.bin_directory), "HOME": str(self.directory)}
        command = ["make", ".venv/pyvenv.cfg", *arguments]
        return subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path, find_program):
    checkout = Checkout(tmp_path, find_program)
    # `python -m venv` finds this module first. The standard module would take seconds to install pip.
    (tmp_path / "venv.py").write_text(
        "import sys\ndel sys.path[0]\nimport venv\nvenv.main([*sys.argv[1:], '--without-pip'])\n"
    )
    return checkout


def test_missing_python_is_reported_with_the_commands_that_install_it(checkout):
    process = checkout.run_make()
    assert process.returncode != 0
    assert f"pyenv install {VERSION}" in process.stderr
    assert not checkout.venv.exists()


@pytest.mark.parametrize("path", [f"bin/python{VERSION}", "bin/python3", f".pyenv/versions/{VERSION}.1/bin/python"])
def test_python_is_discovered_on_the_path_or_in_pyenv(checkout, path):
    checkout.add_interpreter(checkout.directory / path)
    assert checkout.run_make().returncode == 0
    assert (checkout.venv / "bin/python").resolve() == INTERPRETER


@pytest.mark.parametrize(("required_version", "is_usable"), [(NEXT_VERSION, True), ("3.9", False)])
def test_default_python_is_a_substitute_only_if_it_is_not_too_new(checkout, required_version, is_usable):
    (checkout.directory / ".python-version").write_text(required_version)
    checkout.add_interpreter(checkout.bin_directory / "python3")
    assert f"Python {required_version} is" in checkout.run_make("OLDEST_VERSION=3.8").stderr
    assert checkout.venv.exists() == is_usable


def test_python_variable_is_used_and_never_replaced_by_the_search(checkout):
    assert checkout.run_make(f"PYTHON={INTERPRETER}").returncode == 0
    assert "PYTHON=absent does not run" in checkout.run_make("PYTHON=absent").stderr
    assert (checkout.venv / "bin/python").exists()


@pytest.mark.parametrize("state", ["complete", "incomplete", "other_python"])
def test_environment_is_recreated_unless_it_is_complete_and_has_the_same_python(checkout, state):
    checkout.add_interpreter(checkout.bin_directory / "python3")
    checkout.run_make()
    (checkout.venv / "package").touch()
    if state != "incomplete":
        (checkout.venv / ".station").touch()
    if state == "other_python":
        (checkout.venv / "bin/python").unlink()
        (checkout.venv / "bin/python").write_text("#!/bin/sh\necho 3.99\n")
        (checkout.venv / "bin/python").chmod(0o755)
    assert checkout.run_make().returncode == 0
    assert (checkout.venv / "package").exists() == (state == "complete")
    assert (checkout.venv / "bin/python").resolve() == INTERPRETER
