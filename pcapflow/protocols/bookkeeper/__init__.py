"""BookKeeper's protocol, versions 2 and 3: frames in, rows or descriptions out."""
