"""Segments in; ordered bytes and neutral events out. This package blames nobody.

Read it from the top. `tracker` finds each segment's connection, and `duplicates` weeds out copies. `connection` holds
the rules of TCP. It is two `half`s, one for each sender; `reassembly` orders a half's bytes, and `holes` gives up on
those that the capture missed. `silences` measures pauses. All of them write to the `log`.

Positions in a half are *offsets*: sequence numbers that never wrap.
"""
