"""Joins the layers. `blocks` streams a capture point through TCP, TLS, `recognition` and `framing`. From there:

- to `tables`: `framed` (in a `worker`, if that pays), `collect`, `load`;
- to one frame at a time, for `frames`: `described`, `named`, `narrowed`;
- to one connection, for `follow`: its `steps`, or its bytes in `follow`.
"""
