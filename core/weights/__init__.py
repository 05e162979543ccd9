"""Model files in, one description of the network out."""
