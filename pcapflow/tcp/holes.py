"""Decide when bytes will not come, and pass over them. Either the capture missed them, or the network lost them."""

from pcapflow.model.limits import MAX_HELD_BYTES, MAX_HELD_BYTES_IN_ALL
from pcapflow.model.tcp_tables import Event
from pcapflow.tcp.half import Half
from pcapflow.tcp.log import Log

# A mirror port or a second processor can put an acknowledgement before its data, but only by a moment.
_LATE_DATA_NS = 50 * 10**6
# With no acknowledgements to go by, a hole is waited for through several retransmission timeouts.
_BLIND_WAIT_NS = 3 * 10**9


def give_up_holes(half: Half, peer: Half, now_ns: int | None, log: Log) -> None:
    """With no time, wait for nothing. Asking more often changes when bytes are delivered, never which."""
    order = half.bytes
    while half.missing and order.next is not None:
        acked, serial, time_ns = half.missing[0]
        acked = half.data_end(acked)
        if order.next < acked and now_ns is not None and now_ns - time_ns <= _LATE_DATA_NS:
            break
        del half.missing[0]
        while (held := order.first_held()) and held.offset <= acked:
            _skip(half, held.offset, held.serial, held.time_ns, log)
        # One byte short is a FIN that the capture missed, and no data.
        if order.next + 1 < acked and half.packets:
            _skip(half, acked, serial, time_ns, log)
    if now_ns is None:
        _give_up_undelivered(half, peer, log)
    while held := order.first_held():
        blind = order.next is None or not peer.packets
        waited = now_ns is None or (blind and now_ns - held.time_ns > _BLIND_WAIT_NS)
        if not waited and order.held_bytes <= MAX_HELD_BYTES and log.held_bytes <= MAX_HELD_BYTES_IN_ALL:
            break
        if not waited and order.next is not None:
            log.abandoned[half.id // 2] += held.offset - order.next
            log.abandoned_before[half.id, half.seq(held.offset)] = held.offset - order.next
        _skip(half, held.offset, held.serial, held.time_ns, log)


def _give_up_undelivered(half: Half, peer: Half, log: Log) -> None:
    """If the receiver still asks for the next bytes after later ones have come, it is the network that lost them."""
    start, held = half.bytes.next, half.bytes.first_held()
    if start is None or start != half.acked:
        return
    if half.jump and half.jump[0] == start:
        _, serial, time_ns = half.jump
    elif held:
        serial, time_ns = held.serial, held.time_ns
    else:
        return
    end = held.offset if held else half.data_end(half.high)
    # With nothing behind it, one byte short is a FIN.
    if (peer.last_ns or 0) > time_ns and (held or end > start + 1):
        half.undelivered = True
        _note(Event.NEVER_ARRIVED, half, (start, end, serial, time_ns), log)
        while held := half.bytes.first_held():
            half.bytes.skip_to(held.offset)


def _skip(half: Half, offset: int, serial: int, time_ns: int, log: Log) -> None:
    if (start := half.bytes.next) is not None:
        half.missed_bytes += offset - start
        if half.hole and half.hole[1] == start:
            start, _, serial, time_ns = half.hole
        else:
            note_last_hole(half, log)
        half.hole = start, offset, serial, time_ns
    half.bytes.skip_to(offset)


def note_last_hole(half: Half, log: Log) -> None:
    """A hole is noted once it can grow no more, so that it is one event however many packets it lacks."""
    if half.hole:
        _note(Event.HOLE, half, half.hole, log)


def _note(kind: Event, half: Half, stretch: tuple[int, int, int, int], log: Log) -> None:
    start, end, serial, time_ns = stretch
    place = {"serial": serial, "time_ns": time_ns, "stream": half.id // 2, "from_client": half.id % 2}
    log.events.add(**place, kind=kind, seq=half.seq(start), length=end - start, flags=0)
