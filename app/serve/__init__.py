"""llmchat serve: the APIs of OpenAI, Anthropic, ollama and llama-server, over the one turn and scheduler."""
