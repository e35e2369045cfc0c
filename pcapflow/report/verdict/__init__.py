"""A `Report` in each format. Markdown and HTML render one outline, and share its phrases with the text."""
