"""The thresholds that several consumer rules share."""

# An entry that is sent within this time of being stored did not wait at the broker.
WAITED_NS = 10**9
# A broker deals up to this many entries to one consumer before it turns to the next.
ONE_TURN = 20
