"""Segments in; connections, ordered bytes and neutral events out. This package blames nobody.

A connection is two halves, one for each sender. `tracker` sorts a block by connection and finds the runs in which
nothing happens but data in order; `connection` holds the rules of TCP; `reassembly` orders one half's bytes;
`holes` gives up on those that the capture missed; `silences` measures pauses; `proxy_header` reads what a load
balancer puts first.
Positions in a half are *offsets*: sequence numbers that never wrap.
"""
