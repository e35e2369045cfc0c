"""What the rules about acknowledgements share."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.groups import groups
from pcapflow.columns.wire import Array
from pcapflow.model.finding import CAPTURE_TIME, Chart, Mark
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import parts
from pcapflow.rules.consumers._sight import legible


@derived
def owing(t: Tables) -> Array:
    """For each group, whether it is legible and owes acknowledgements. Readers do not."""
    owes: Array = (legible(t) & (groups(t)["durable"] != 0).fillna(True)).to_numpy(bool)
    return owes


def entry_id(t: Tables, delivery: Any) -> str:
    """As pulsar-admin writes it."""
    return f"{t.deliveries['ledger'][delivery]}:{t.deliveries['entry'][delivery]}"


def tally_chart(t: Tables, title: str, unit: str, lines: dict[str, pd.Series]) -> Chart:
    """Each line counts up its times. One that stops early goes on level."""
    end_ns = max((times.max() for times in lines.values() if len(times)), default=0)
    series = (
        parts.series(
            name, (np.append(np.sort(times), end_ns) - t.start_ns) / 1e9, np.r_[1 : len(times) + 1, len(times)]
        )
        for name, times in lines.items()
        if len(times)
    )
    return Chart(title, Mark.STEPS, CAPTURE_TIME, unit, tuple(series))
