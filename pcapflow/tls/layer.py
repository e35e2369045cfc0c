"""Turn a delivery of ciphertext into one of plaintext. Halves without TLS pass through."""

from dataclasses import replace

import numpy as np

from pcapflow.columns.wire import Array
from pcapflow.model.limits import MAX_UNFINISHED_RECORD_BYTES
from pcapflow.model.room import Room
from pcapflow.tcp.output import Delivery, Marks, Piece, half_of, place
from pcapflow.tls.opening import Opening
from pcapflow.tls.records import Side
from pcapflow.tls.session import Secrets, Session

# Where acknowledgements are missing, records would wait for ever. Real windows hold far fewer.
_MAX_UNACKNOWLEDGED = 200_000


class TlsLayer:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.sessions: dict[int, Session] = {}  # by stream
        self.sides: dict[int, Side] = {}  # by half
        self._openings: dict[int, Opening] = {}
        self._plain: set[int] = set()
        self._unacknowledged = np.zeros((0, 3), np.int64)
        self._waiting: set[int] = set()  # halves whose records wait for a hello
        self._their_carriers = Marks.of(np.zeros((0, 4), np.int64))
        self._room = Room(MAX_UNFINISHED_RECORD_BYTES)

    def dropped_bytes(self, stream: int) -> int:
        """Those for which there was no room, if there were keys to read them."""
        session = self.sessions.get(stream)
        return sum(side.dropped_bytes for side in session.sides.values()) if session and session.keyed else 0

    def feed(self, delivery: Delivery) -> Delivery:
        pieces: list[Piece] = []
        ends: list[tuple[int, int, int]] = []  # half, offset in the plaintext, offset on the wire
        stirred: dict[int, Session] = {}
        arrived = 0
        for piece in delivery.pieces:
            if piece.half in self._plain:
                pieces.append(piece)
            elif sealed := piece if piece.half in self.sides else self._split(piece, pieces, ends):
                session = stirred[piece.half >> 1] = self.sessions[piece.half >> 1]
                if not session.is_settled:
                    self.sides[piece.half].take(sealed)
                    arrived += len(sealed.data)
        if not self.sides:
            return delivery
        for session in stirred.values():
            for half, (offset, data, wire_end) in session.read():
                pieces.append(Piece(half, offset, data))
                ends.append((half, offset + len(data), wire_end))
            self._waiting -= session.sides.keys()
            self._waiting |= {half for half, side in session.sides.items() if side.sealed}
        if self._room.may_be_full(arrived):
            self._make_room()

        records = np.array(ends, np.int64).reshape(-1, 3)
        carriers = self._their_carriers.merged(delivery.carriers)
        self._their_carriers = carriers.take(np.isin(half_of(carriers.place), list(self._waiting)))
        carriers, _ = self._moved(carriers, records)
        acks, left = self._moved(delivery.acks, np.concatenate((self._unacknowledged, records)))
        self._unacknowledged = left[-_MAX_UNACKNOWLEDGED:]
        return replace(delivery, pieces=pieces, carriers=carriers, acks=acks)

    def _make_room(self) -> None:
        """First go records that may never open, such as those of a one-way capture; then the oldest connections'."""
        halves = [half for half, side in self.sides.items() if side.kept_bytes]
        halves.sort(key=lambda half: self.sessions[half >> 1].keyed)
        for half in halves[: self._room.too_many([self.sides[half].kept_bytes for half in halves])]:
            self.sides[half].let_go()
            self._waiting.discard(half)

    def _split(self, piece: Piece, pieces: list[Piece], ends: list[tuple[int, int, int]]) -> Piece | None:
        """Pass on what precedes the hello, and give the rest."""
        half, offset, data, cut = piece
        opening = self._openings.setdefault(half, Opening(offset))
        if (at := opening.find(piece)) is None:
            pieces.append(piece)
            if opening.is_plain:
                self._plain.add(half)
                del self._openings[half]
            return None
        if at:
            pieces.append(Piece(half, offset, data[:at]))
        ends.append((half, offset + at, offset + at))
        session = self.sessions.setdefault(half >> 1, Session(self._secrets))
        self.sides[half] = session.sides[half] = Side(offset + at)
        return Piece(half, offset + at, data[at:], cut)

    def _moved(self, marks: Marks, records: Array) -> tuple[Marks, Array]:
        """The marks at their places in the plaintext, and the records that no mark has reached."""
        rows, found = marks.reaching(place(records[:, 0], records[:, 2]))
        moved = replace(marks.take(rows[found]), place=place(records[found, 0], records[found, 1]))
        halves, owner = np.unique(half_of(marks.place), return_inverse=True)
        starts = np.array([self.sides[half].start if half in self.sides else -1 for half in halves.tolist()], np.int64)
        # -1 is the last place of a half.
        clear = marks.place <= place(halves, starts)[owner]
        return marks.take(clear).merged(moved), records[~found]
