"""Many hosts, one report. Each host is analysed in a process of its own, and only its `Report` comes back."""
