"""Many hosts, one report. Each host is judged in a process of its own, and only its `HostVerdict` comes back.

`hosts` finds the folders, and `survey` sends out `jobs` through `processes` or a Dask `cluster`. There, `worker` sorts
a folder's `contents` and runs the rules. `witness` says which two hosts are worth reading again, together. `combined`
has `pcapflow.verdict` make the report, as it does of several capture points.
"""
