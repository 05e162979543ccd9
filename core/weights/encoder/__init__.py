"""Text encoders: the networks of embedding models and of rerankers, from GGUF and safetensors."""
