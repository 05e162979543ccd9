"""Files as parts of a message, and questions about more of them than the context holds."""
