"""Messages in, the token ids of a prompt out."""
