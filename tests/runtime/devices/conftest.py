import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

import pytest

# libximc 3.1.2 imports winreg on every platform, but calls it only on Windows. The stub is removed again, because the
# standard library takes an importable winreg to mean Windows.
# Where the library cannot be loaded, as on 64-bit Arm, the one test that needs it reports the error.
with pytest.MonkeyPatch.context() as patch, suppress(ImportError, OSError):
    patch.setitem(sys.modules, "winreg", ModuleType("winreg"))
    import_module("libximc.highlevel")
