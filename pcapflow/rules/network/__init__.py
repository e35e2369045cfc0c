"""Faults of the path between two hosts."""
