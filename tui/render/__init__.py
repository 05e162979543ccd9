"""Text to styled lines. No widgets: a line is a list of Rich segments."""
