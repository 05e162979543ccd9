"""A conversation under way: its turns, with their documents and tools."""
