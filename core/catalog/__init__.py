"""Finding, getting and removing models."""
