"""Capture files in, packet records out. This package knows nothing of what a packet holds.

`files` groups paths into captures, `source` undoes compression, `pcap` and `pcapng` cut `records`, and `clock` mends
single times. `mending` picks and retimes the records of a flawed file.
"""
