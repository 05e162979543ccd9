"""Options, the settings file, and the choice of a model from them."""
