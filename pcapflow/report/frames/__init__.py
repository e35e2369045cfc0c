"""Frames and a connection's steps, printed as they are read. Nothing here imports pandas."""
