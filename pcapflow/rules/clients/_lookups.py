"""When the rules on lookups have nothing to go by."""

from collections.abc import Iterator

from pcapflow.analysis.lookups import lookups
from pcapflow.model.finding import NotChecked
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind


def unseen_lookups(t: Tables) -> Iterator[NotChecked]:
    gaps = blind.unreadable(t, "pulsar")
    yield from gaps
    if not gaps and lookups(t).empty:
        yield NotChecked("no lookups in this capture: they came before it, or went elsewhere or over HTTP", blind=False)
