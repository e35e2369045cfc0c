"""Find where a capture's clock stepped, and by how much."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from pcapflow.engine.survey.jumps import Interval, Jump
from pcapflow.engine.survey.survey import Survey
from pcapflow.model.limits import SILENCE_NS
from pcapflow.pipeline.mending.order import goes_back

# One bare acknowledgement, or two that came with data.
_UNHURRIED = 2
# A sender that was silent through more pauses than this says little of any one.
_MOST_SPANNED = 1000


def find_steps(survey: Survey) -> tuple[dict[Jump, int], list[Jump]]:
    """The steps in the file's order, each with its size; and the pauses that may be steps."""
    jumps, odd = survey.jumps.all, list[Interval]()
    true_until = [jump.true_until for jump in jumps]
    for interval in survey.jumps.intervals:
        if not interval.host.is_known():
            continue
        if abs(interval.excess_ns()) <= interval.doubt_ns():
            true_until[interval.first] = max(true_until[interval.first], interval.beyond)
        elif interval.beyond - interval.first <= _MOST_SPANNED:
            odd.append(interval)
    # One sender whose clock ran along proves a pause true: the others were frozen, or their packets held up.
    reach, unproven = 0, set[int]()
    for place, until in enumerate(true_until):
        if place >= (reach := max(reach, until)):
            unproven.add(place)
    sizes = _measured(jumps, unproven, odd)
    for place in unproven - sizes.keys():
        if goes_back(jumps[place], survey) and jumps[place].onward > jumps[place].backward:
            sizes[place] = jumps[place].size_ns()
    doubted = [jumps[place] for place in sorted(unproven - sizes.keys()) if _stopped_timers(jumps[place])]
    return {jumps[place]: sizes[place] for place in sorted(sizes)}, doubted


def _measured(jumps: list[Jump], unproven: set[int], odd: list[Interval]) -> dict[int, int]:
    """By the places of their jumps. Those on which most senders agree come first, and count towards the rest."""
    across: defaultdict[int, list[Interval]] = defaultdict(list)
    for interval in odd:
        for place in unproven.intersection(range(interval.first, interval.beyond)):
            across[place].append(interval)
    excess_ns = {interval: interval.excess_ns() for interval in odd}
    sizes = {}

    def rank(place: int) -> tuple[bool, int, int]:
        return jumps[place].size_ns() < 0, len(across[place]), jumps[place].size_ns()

    for place in sorted(across, key=rank, reverse=True):
        narrowest = min(across[place], key=lambda interval: interval.beyond - interval.first)
        agreeing = [i for i in across[place] if abs(excess_ns[i] - excess_ns[narrowest]) <= i.doubt_ns()]
        size_ns = statistics.median_low(excess_ns[interval] for interval in agreeing)
        fits = narrowest.doubt_ns() < abs(size_ns) and size_ns <= jumps[place].size_ns() + narrowest.doubt_ns()
        is_refuted = any(abs(excess_ns[interval]) <= interval.doubt_ns() for interval in across[place])
        if fits and not is_refuted and 2 * len(agreeing) > len(across[place]) and _are_independent(agreeing):
            sizes[place] = min(size_ns, jumps[place].size_ns())
            for interval in across[place]:
                excess_ns[interval] -= sizes[place]
    return sizes


def _are_independent(intervals: Iterable[Interval]) -> bool:
    """Two hosts, or both ends of a connection. The clock of one host stands still while its machine is paused."""
    senders = {interval.sender: interval.host for interval in intervals}
    return len(set(senders.values())) > 1 or any(sender ^ 1 in senders for sender in senders)


def _stopped_timers(jump: Jump) -> bool:
    return jump.size_ns() >= SILENCE_NS and jump.unhurried >= _UNHURRIED and not jump.resent
