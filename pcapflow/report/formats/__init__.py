"""Terminals, spreadsheets and documents. Nothing here knows what is being said."""
