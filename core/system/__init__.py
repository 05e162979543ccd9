"""What llmchat needs of the operating system: files, folders, memory, cores, threads and child processes."""
