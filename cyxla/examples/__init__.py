"""Snippets that the commands know by name."""
