"""Pulsar's binary protocol: frames in, rows or descriptions out. It knows nothing of files, printing or blame."""
