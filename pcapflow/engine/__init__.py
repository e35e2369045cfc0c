"""One loop takes each packet from its record to rows. mypyc compiles it, and it also runs as it is.

`headers` peels a record down to a `segment`; `tcp` follows its connection and puts bytes in order; `framing` opens TLS
and cuts frames; `books` enters each frame and pairs it with what it answers; `rows` holds the result, and folds it.
"""
