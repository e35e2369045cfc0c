"""Many hosts, one report. Each host is analysed in a process of its own, and only its `Report` comes back.

Reading: `hosts` finds the folders, and `survey` sends out `jobs` through `processes` or a Dask `cluster`. There,
`worker` sorts a folder's `contents` and analyses it. `witness` says which two hosts are worth reading again, together.

Telling: `combined` makes one report. `faults` groups the findings, `merged` tells each group as one (with `nat`, and
`bracket` for idle timeouts), and `gaps` does the same for what was not checked.
"""
