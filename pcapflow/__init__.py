"""Reads tcpdump captures of Apache Pulsar and BookKeeper and says what went wrong.

`load(paths)` gives the tables, and `diagnose(...)` the findings.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pcapflow import compiled
from pcapflow.model.errors import InputError
from pcapflow.model.version import VERSION as __version__

if TYPE_CHECKING:
    from pcapflow.api import Capture, diagnose, load

__all__ = ["Capture", "InputError", "__version__", "diagnose", "load"]

# Before any module of the engine is imported.
IS_COMPILED = compiled.choose()


def __getattr__(name: str) -> Any:
    # Imported on first use: pandas takes longer to load than `--help` should.
    if name in __all__:
        return getattr(importlib.import_module("pcapflow.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
