"""Reading conversations from the files of llmchat and of other programs."""
