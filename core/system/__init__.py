"""What llmchat needs of the operating system: files, folders, memory, cores and child processes."""
