"""OpenAI-compatible servers, without an SDK."""
