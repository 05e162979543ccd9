"""The commands: their table, and the keys, slashes and menus that run them."""
