"""Captures of production size, and pcapflow's time and memory on them. See docs/performance.md."""
