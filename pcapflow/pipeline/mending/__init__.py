"""Work out from a survey how to mend a capture. Start at `plan`."""
