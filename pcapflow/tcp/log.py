"""Where connections write what they deliver and observe."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pcapflow.columns.rows import Rows
from pcapflow.columns.wire import Array
from pcapflow.model.tcp_tables import EVENTS, SILENCES
from pcapflow.tcp.output import Delivery, Marks, Piece

Mark = tuple[int, int, int, int]  # half, offset, serial, time


class Segment(NamedTuple):
    serial: int
    time_ns: int
    side: int
    seq: int
    ack: int
    flags: int
    window: int
    length: int
    captured: int
    ttl: int
    ip_id: int
    vantage: int
    options: int  # their size in bytes, or 0 if they hold no more than timestamps


class Log:
    """`from_client` holds the sender's side until the end, when the roles are known."""

    def __init__(self) -> None:
        self.unseen: list[tuple[int, int]] = []  # gaps between the files so far, in order of time
        self.events, self.silences = Rows(EVENTS), Rows(SILENCES)
        self.pieces: list[Piece] = []
        self.carriers: list[Mark] = []
        self.acks: list[Mark] = []
        self.ended_silences: list[tuple[int, int, int]] = []
        self.held_bytes = 0
        self.abandoned: Counter[int] = Counter()  # bytes not waited for, for lack of room, by stream
        self.abandoned_before: dict[tuple[int, int], int] = {}  # the same, by half and the sequence number after them

    def delivery(self, carriers: Array | None = None, acks: Array | None = None) -> Delivery:
        """Hand over all that has gathered, together with the marks of whole runs."""
        delivery = Delivery(self.pieces, _marks(self.carriers, carriers), _marks(self.acks, acks), self.ended_silences)
        self.pieces, self.carriers, self.acks, self.ended_silences = [], [], [], []
        return delivery


def _marks(single: list[Mark], runs: Array | None) -> Marks:
    rows = np.array(single, np.int64).reshape(-1, 4)
    return Marks.of(rows if runs is None else np.concatenate((rows, runs)))
