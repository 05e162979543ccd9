"""How the families mark thoughts and tool calls in their replies, which no chat template says."""
