"""Values and plumbing that every other floor uses."""
