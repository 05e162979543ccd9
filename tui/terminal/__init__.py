"""What the app needs of the terminal and the system, beyond Textual."""
