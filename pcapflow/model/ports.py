"""Where the protocols are usually served. Content tells the protocol; a port only says what to expect."""

# The first of each is the one without TLS.
USUAL_PORTS = {"pulsar": (6650, 6651), "bookkeeper": (3181,)}
