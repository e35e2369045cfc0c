"""The table that each command prints, in a module of its name. `attempts`, `unanswered` and `percentiles` are shared."""
