"""Chat with a Llama-family model on your own CPU."""
