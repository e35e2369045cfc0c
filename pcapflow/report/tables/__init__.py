"""DataFrames for people and for scripts. A table with a layout of its own has a module of its name."""
