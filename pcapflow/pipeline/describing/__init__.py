"""Describe each frame just after the books have entered it, with what they made of it."""
