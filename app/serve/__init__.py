"""llmchat serve: the APIs of OpenAI and Anthropic, over the same turn and scheduler as everything else."""
