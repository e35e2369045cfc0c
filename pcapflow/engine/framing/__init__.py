"""Ordered bytes in, frames out. `framer` opens TLS, `recognition` tells the protocol, and `cutter` cuts."""
