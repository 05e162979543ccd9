"""What answers a request: a model on this machine, or one on a server."""
