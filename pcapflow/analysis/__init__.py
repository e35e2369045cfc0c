"""Tables derived from those of a capture point. No threshold and no wording belongs here."""
