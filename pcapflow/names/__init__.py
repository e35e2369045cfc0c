"""Files that name what a capture knows only by address and id."""
