"""Faults of storage and of its metadata."""
