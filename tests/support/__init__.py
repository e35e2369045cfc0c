"""Build captures for tests, as conversations."""
