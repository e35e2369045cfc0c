"""Tools for code that is compiled: numbers in bytes, a queue of numbers, and protobuf's encoding."""
