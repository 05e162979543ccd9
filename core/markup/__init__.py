"""Markdown and LaTeX as models write them, for the screen and the HTML export alike."""
