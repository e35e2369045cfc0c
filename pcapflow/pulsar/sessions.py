"""What each connection has said so far of its producers and consumers, to name the ids in later frames."""

from collections import Counter
from dataclasses import dataclass

from pcapflow.model.frame import Fields

# A broker holds some tens of thousands of producers and consumers; churn leaves more behind.
_MAX_SESSIONS = 200_000
_IDS = ("consumer_id", "producer_id")
SESSION_NAMES = ("producer_id", "consumer_id", "topic", "producer_name", "consumer_name", "subscription")


@dataclass(slots=True)
class Session:
    names: Fields
    permits: int | None  # None for a producer, and once a frame was missed
    losses: int  # those of its connection before it began

    def add_permits(self, change: int | None) -> None:
        self.permits = None if self.permits is None or change is None else self.permits + change


class Sessions:
    """A session is found by its connection, and by the producer's or consumer's id among a frame's fields."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[int, str, int] | None, Session] = {}
        self._losses: Counter[int] = Counter()

    def open(self, stream: int, fields: Fields, permits: int | None) -> None:
        key = _key(stream, fields)
        self._sessions.pop(key, None)  # The oldest must stay first.
        self._sessions[key] = Session(names_in(fields), permits, self._losses[stream])
        if len(self._sessions) > _MAX_SESSIONS:
            self._sessions = dict(list(self._sessions.items())[_MAX_SESSIONS // 2 :])

    def find(self, stream: int, fields: Fields) -> Session | None:
        session = self._sessions.get(_key(stream, fields))
        if session and session.losses != self._losses[stream]:
            session.permits = None
        return session

    def lose_count(self, stream: int) -> None:
        self._losses[stream] += 1


def names_in(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name in SESSION_NAMES}


def _key(stream: int, fields: Fields) -> tuple[int, str, int] | None:
    return next(((stream, kind, fields[kind]) for kind in _IDS if kind in fields), None)
