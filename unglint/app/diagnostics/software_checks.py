"""Checks that the required packages are installed in compatible versions. This module must import without them."""

import platform
from collections.abc import Iterator
from importlib import import_module, metadata

from packaging.requirements import Requirement

from unglint.app.diagnostics.check_result import CheckResult, require_writable_directory, run_check
from unglint.core.errors import Fault
from unglint.core.filesystem import get_cache_directory

_COMPILED_MODULES = ("numpy", "numba", "cv2", "onnxruntime")


def _check_package_versions() -> str:
    causes = []
    pip_arguments = []
    for requirement in map(Requirement, metadata.requires("unglint") or ()):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        version = next((distribution.version for distribution in metadata.distributions(name=requirement.name)), None)
        if not (version and requirement.specifier.contains(version, prereleases=True)):
            causes.append(f"{requirement.name} is {version or 'missing'}")
            pip_arguments.append(f"'{requirement.name}{requirement.specifier}'")
    if causes:
        raise Fault(f"{', '.join(causes)}. Run: pip install {' '.join(pip_arguments)}")
    return "all versions are supported"


def _check_compiled_libraries() -> str:
    versions = []
    for name in _COMPILED_MODULES:
        try:
            versions.append(f"{name} {import_module(name).__version__}")
        except (ImportError, AttributeError) as error:  # a conflict of NumPy 1 and 2 raises AttributeError
            raise Fault(
                f"{name} does not load ({error}). Install unglint in a fresh environment; on a Jetson, with "
                "jetson/install.sh."
            ) from error
    return ", ".join(versions)


def _require_writable_cache() -> str:
    require_writable_directory(get_cache_directory())
    return f"{get_cache_directory()} can be written"


def check_cache_directory() -> CheckResult:
    """Check that the cache directory can be written or created."""
    return run_check("cache", _require_writable_cache)


def run_software_checks() -> Iterator[CheckResult]:
    """Yield the versions of unglint and the platform, and check its dependencies."""
    system = f"Python {platform.python_version()}, {platform.system()} on {platform.machine()}"
    yield CheckResult("ok", "unglint", f"{metadata.version('unglint')}, {system}")
    yield run_check("packages", _check_package_versions)
    yield run_check("libraries", _check_compiled_libraries)
