"""The values that every layer passes around: messages, requests and events."""
