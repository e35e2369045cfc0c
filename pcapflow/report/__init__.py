"""Findings and tables as text, JSON and CSV. Text from the wire is made safe here, for the format at hand."""
