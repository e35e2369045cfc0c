"""Capture files in, blocks of TCP segments out. This package knows nothing of connections.

`files` groups paths into captures, `source` undoes compression, `pcap` and `pcapng` cut records, `clock` mends
their times, `headers` peels link layers and tunnels, `fragments` joins IP fragments, and `segments` reads TCP headers.
"""
