"""Judgement: tables in, findings out.

A rule is one module in a family's package, named after the rule. Its docstring is its explanation, under the headings
in `catalog`, which finds it; its constants are its thresholds; and `check(t, case)` yields a `Finding` for each cause
that it sees in one capture point's tables, and a `NotChecked` where it cannot see. Modules that start with `_` are a
family's helpers. The modules beside this one are for every rule:

- `case`: what `check` is given, and what it yields
- `blind`: why it cannot look
- `parts`: a finding's scope, evidence, table and chart, from rows of the tables
- `harm`: what trouble on some connections cost the applications
- `outcomes`: what became of the publishes that it held up
- `links`: which other rules can explain it

`pcapflow.verdict` runs the rules and joins their findings.
"""
