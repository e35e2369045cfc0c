"""Segments in; ordered bytes and neutral events out. This package blames nobody.

Read it from the top. `tracker` finds each segment's connection, and `duplicates` weeds out copies. `connection` holds
the rules of TCP. It is two `half`s, one for each sender; `reassembly` orders a half's bytes, and `holes` gives up on
those that the capture missed. `silences` measures pauses. All of them write to the `log`. `options` reads a segment's
options, and `roles` guesses who the client is where no handshake shows it.

Positions in a half are *offsets*: sequence numbers that never wrap.

    ... in order ...|  not seen  |  held  |  not seen  |
                bytes.next                            high

Bytes that are in order are *ready*, and are passed on in their *turn* in the conversation. Those behind a gap are
*held*. A gap that the peer has acknowledged is *missing* from the capture alone; when it is waited for no longer, it
becomes a *hole*. One that the peer never acknowledges was *undelivered*. A packet's *serial* is its number at this
capture point.
"""
