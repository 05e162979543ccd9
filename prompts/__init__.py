"""Prompt formats, as data."""
