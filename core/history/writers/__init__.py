"""Writing a conversation in each format of export."""
