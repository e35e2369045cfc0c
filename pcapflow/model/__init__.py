"""The shared vocabulary: table schemas, findings, limits and errors. It imports neither pandas nor NumPy."""
