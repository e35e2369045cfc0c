"""The thresholds that several consumer rules share."""

# Ten times the 100 ms for which clients hold acks back. A message that is acknowledged sooner was not held.
HELD_S = 1
# An entry that is sent within this time of being stored did not wait at the broker.
WAITED_NS = 10**9
# A broker deals up to this many entries to one consumer before it turns to the next.
ONE_TURN = 20
