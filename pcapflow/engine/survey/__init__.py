"""A reading of headers alone, which gathers what tells a capture's flaws. `pipeline/mending` draws the conclusions."""
