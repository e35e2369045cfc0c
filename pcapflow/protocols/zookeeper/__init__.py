"""As much of ZooKeeper's client protocol as tells whether a session lives. Paths, data and secrets are never read."""
