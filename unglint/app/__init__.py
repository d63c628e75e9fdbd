"""The composition root and the use cases. They report through callbacks and results, and never print or prompt.

After `from unglint import app`, `app.<module>` imports that module on first use. The command line therefore starts
without NumPy, Numba or OpenCV, and each command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "backups",
    "calibration",
    "collection",
    "cycle_time",
    "demo",
    "diagnostics",
    "evaluation",
    "fuse_files",
    "gpu_benchmark",
    "inspect_files",
    "model_files",
    "plc_session",
    "records",
    "service",
    "stitch_files",
    "training",
]

if TYPE_CHECKING:
    from unglint.app import (
        backups,
        calibration,
        collection,
        cycle_time,
        demo,
        diagnostics,
        evaluation,
        fuse_files,
        gpu_benchmark,
        inspect_files,
        model_files,
        plc_session,
        records,
        service,
        stitch_files,
        training,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
