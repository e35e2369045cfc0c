"""What a rule could not check, in as few lines for twenty hosts as for one."""

import re
from dataclasses import replace

from pcapflow.model.finding import NotChecked
from pcapflow.model.report import Report
from pcapflow.model.words import listing
from pcapflow.rules.blind import lacks_a_protocol

# As `duration` writes it.
_DURATION = re.compile(r"(\d[\d,.]*) (ms|s|minutes?)\b")
_SECONDS = {"ms": 0.001, "s": 1, "minute": 60, "minutes": 60}


def gaps_of(rule: str, reports: dict[str, Report]) -> list[NotChecked]:
    """That one host has no consumers is no gap if another has."""
    # Reasons that differ only in a duration are one.
    kinds: dict[tuple[str, bool], dict[str, NotChecked]] = {}
    for host, report in reports.items():
        for gap in report.not_checked:
            if gap.rule == rule:
                kinds.setdefault((_DURATION.sub("", gap.reason), gap.blind), {}).setdefault(host, gap)
    hidden = [_located(own, len(reports)) for (_, blind), own in kinds.items() if blind]
    lacking = {reason: own for (reason, blind), own in kinds.items() if not blind}
    if {host for own in lacking.values() for host in own} != reports.keys():
        return hidden
    telling = [own for own in lacking.values() if not lacks_a_protocol(_longest(own))] or [*lacking.values()]
    return hidden + [_longest(own) if len(telling) == 1 else _located(own, len(reports)) for own in telling]


def _longest(by_host: dict[str, NotChecked]) -> NotChecked:
    def length_s(gap: NotChecked) -> list[float]:
        return [float(number.replace(",", "")) * _SECONDS[unit] for number, unit in _DURATION.findall(gap.reason)]

    return max(by_host.values(), key=length_s)


def _located(by_host: dict[str, NotChecked], hosts: int) -> NotChecked:
    gap = _longest(by_host)
    if len(by_host) == hosts:
        return gap
    same = [host for host, own in by_host.items() if own.reason == gap.reason]
    rest = listing(host for host in by_host if host not in same)
    return replace(gap, reason=f"{gap.reason}, at {listing(same)}" + f"; likewise at {rest}" * bool(rest))
