"""From the rules' findings to one `Report`.

`engine` runs every rule at every capture point. `points` makes one finding of a fault that several points saw,
`identity` gives it an id, and `causes` puts each symptom under its cause. `overview`, `coverage` and `traffic` add what
the captures held, and `narrow` keeps what the user selected. Nothing here has to change for a new rule.
"""
