"""What the commands do. Each takes the main screen and the text typed after the command."""
