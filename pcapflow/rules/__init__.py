"""Judgement: tables in, findings out.

A rule is one module in a family's package, named after the rule. Its docstring is its explanation, under the headings
in `catalog`; its constants are its thresholds; and `check(t, case)` yields a `Finding` for each cause that it sees in
one capture point's tables, and a `NotChecked` where it cannot see. Modules that start with `_` are a family's helpers.
"""
