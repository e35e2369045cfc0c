"""When the rules on lookups and on what was published have nothing to go by."""

from pcapflow.analysis.lookups import lookups
from pcapflow.model.finding import NotChecked
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind

_NO_LOOKUPS = NotChecked("no lookups in this capture: they came before it, or went elsewhere or over HTTP", blind=False)
_NO_PRODUCERS = NotChecked("no producers in this capture", blind=False)


def unseen_lookups(t: Tables) -> tuple[NotChecked, ...]:
    return blind.unreadable(t, "pulsar") or ((_NO_LOOKUPS,) if lookups(t).empty else ())


def unseen_producers(t: Tables) -> tuple[NotChecked, ...]:
    return blind.unreadable(t, "pulsar") or ((_NO_PRODUCERS,) if t.sends.empty else ())
