"""When the rules on what was published have nothing to go by."""

from collections.abc import Iterator

from pcapflow.model.finding import NotChecked
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind


def unseen_producers(t: Tables) -> Iterator[NotChecked]:
    gaps = blind.unreadable(t, "pulsar")
    yield from gaps
    if not gaps and t.sends.empty:
        yield NotChecked("no producers in this capture", blind=False)
