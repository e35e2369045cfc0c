"""Which subscriptions the consumer rules can judge, and what they say of the rest."""

from collections.abc import Iterator

import pandas as pd

from pcapflow.analysis.derived import derived
from pcapflow.analysis.groups import groups, key_loyalty
from pcapflow.analysis.peers import peers
from pcapflow.analysis.quality import sight
from pcapflow.columns.wire import Array
from pcapflow.model.finding import NotChecked
from pcapflow.pipeline.tables import Tables
from pcapflow.rules import blind

# The rules allow for a frame missed here and there. Beyond this share of a connection's bytes, counts mean little.
_MOST_MISSED = 0.1
# Key_Shared keeps a key with one consumer, bar a handover. Round robin moves it at least every other time.
_KEYS_STAY, _KEYS_MOVE = 0.98, 0.7
# Where no more than this share of the entries have a key, keys cannot be what deals them.
_MOSTLY_KEYED = 0.5


def not_checked(t: Tables, needs_s: float = 0) -> Iterator[NotChecked]:
    """`needs_s` is how long the rule's fault takes to show."""
    hidden = blind.unreadable(t, "pulsar")
    yield from hidden
    if peers(t).empty:
        if not hidden:
            yield NotChecked("no consumers in this capture", blind=False)
    elif (legible(t) & ~groups(t)["named"]).any():
        reason = "SUBSCRIBE was missed, which hides names, permits and every consumer that got nothing"
        yield NotChecked(reason, blind.capture_again(t))
    if peers(t)["fleeting"].any():
        yield NotChecked("topics that are not persistent have no message ids to follow", blind=False)
    if len(t.deliveries) and t.duration_s < needs_s:
        yield NotChecked(f"the capture is shorter than {needs_s:.0f} s", "Capture for a minute or more.", blind=False)


@derived
def legible(t: Tables) -> pd.Series:
    """For each group, whether enough of it was captured, and its entries have ids to acknowledge."""
    c, s = t.connections, peers(t)
    lost = c["missed_bytes"] + c["cut_bytes"] + c["skipped_bytes"]
    clear = ~sight(t)["one_way"] & (lost <= _MOST_MISSED * (c["client_bytes"] + c["server_bytes"]))
    return (~s["fleeting"] & clear.to_numpy()[s["stream"]]).groupby(s["group"]).all()


@derived
def owing(t: Tables) -> Array:
    """For each group, whether it is legible and owes acknowledgements. Readers do not."""
    owes: Array = (legible(t) & (groups(t)["durable"] != 0).fillna(True)).to_numpy(bool)
    return owes


@derived
def sharing(t: Tables, kind: str) -> pd.Series:
    """For each group, whether it is legible and has several members that are, or behave as, Shared or Key_Shared."""
    g = groups(t)
    fits = g["subscription_type"] == kind
    if g["subscription_type"].isna().any():
        keys = key_loyalty(t).reindex(g.index)
        keyed = keys["keyed"] > _MOSTLY_KEYED
        shared = (keys["keyed"] <= _MOSTLY_KEYED) | (keys["stayed"] < _KEYS_MOVE)
        fits |= shared if kind == "Shared" else keyed & (keys["stayed"] >= _KEYS_STAY)
    return fits & legible(t) & (g["members"] > 1)
