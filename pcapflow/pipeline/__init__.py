"""Runs the engine on a capture point, a block at a time (`blocks`). From there:

- to `tables`: rows are `collect`ed as NumPy's `columns`, and `load` makes DataFrames of them;
- to one frame at a time, for `frames`: `described`, `named`, `narrowed`;
- to one connection, for `follow`: its `steps`, or its bytes in `follow`.
"""
