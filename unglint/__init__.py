"""An inspection station for shiny metal parts. The public names are listed in `__init__.pyi`, and load on first use."""

import os

import lazy_loader

# Both libraries send telemetry by default, and read these variables once, when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
