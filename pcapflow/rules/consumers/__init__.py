"""Why messages reach consumers unevenly, late, repeatedly or never."""
