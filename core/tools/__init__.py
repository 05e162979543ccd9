"""Tools that a model may call: ours, MCP servers', and Python functions."""
