"""Joins the layers: `blocks` streams the frames of a capture point, and `load` collects their rows into tables."""
