"""Faults between clients and their brokers."""
