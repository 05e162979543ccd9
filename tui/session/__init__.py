"""The app without its widgets: the open conversation, the model, and the work in between."""
