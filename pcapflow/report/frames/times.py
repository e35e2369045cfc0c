"""A frame's time, in the forms of tshark's `-t`."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, tzinfo

from pcapflow.model.frame import Frame


class Times:
    def __init__(self, form: str = "a", zone: tzinfo = UTC) -> None:
        self._form, self.zone = form, UTC if form.startswith("u") else zone
        self._last_ns: int | None = None
        self._delta_ns = 0

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """A delta is the time since the previous of these frames."""
        for frame in frames:
            now = frame.place.time_ns
            self._delta_ns, self._last_ns = 0 if self._last_ns is None else now - self._last_ns, now
            yield frame

    def column(self, frame: Frame) -> str:
        """Of the frame that was watched last."""
        now = frame.place.time_ns
        if self._form in ("a", "u", "ad", "ud"):
            return (
                f"{_moment(now, self.zone):{'%Y-%m-%d ' * self._form.endswith('d')}%H:%M:%S}.{now // 10**6 % 1000:03}"
            )
        span_ns = {"e": now, "r": now - frame.place.start_ns}.get(self._form, self._delta_ns)
        seconds, microseconds = divmod(abs(span_ns) // 1000, 10**6)
        return f"{'-' * (span_ns < 0)}{seconds}.{microseconds:06}".rjust(11)


def full_time(time_ns: int, zone: tzinfo) -> str:
    text = _moment(time_ns, zone).isoformat()
    return f"{text[:19]}.{time_ns % 10**9:09}{text[19:]}"


def _moment(time_ns: int, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(time_ns // 10**9, zone)
