"""Everything on the wire opens a debt or settles one. The books enter each frame, and keep the open `debts`.

`pulsar`, `bookkeeper` and `zookeeper` each keep one protocol's book, and write to the `journal` that they share.
"""
