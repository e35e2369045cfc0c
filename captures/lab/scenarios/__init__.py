"""Every scenario, by name. Each module here names its own in `SCENARIOS`."""

import importlib
import pkgutil

from lab import Scenario

SCENARIOS: dict[str, Scenario] = {
    name: scenario
    for module in pkgutil.iter_modules(__path__)
    for name, scenario in getattr(importlib.import_module(f"{__name__}.{module.name}"), "SCENARIOS", {}).items()
}
