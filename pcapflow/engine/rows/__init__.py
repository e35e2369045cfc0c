"""Rows of integers. `table` holds them; `keeper` sees that they do not pile up, by `fold` or by letting them go."""
