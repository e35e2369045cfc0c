"""Why messages reach consumers unevenly, late, repeatedly or never."""

# What a process or a subscription does wrong, it does whenever it gets the chance.
TIMELESS = True
