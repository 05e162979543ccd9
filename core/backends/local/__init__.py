"""A model that runs on this machine, in our own engine."""
