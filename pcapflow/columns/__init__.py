"""Tools for working on many packets or frames at once. They know nothing of any protocol."""
