"""Anthropic's Messages API, for `claude_tool` and `claude_agent_sdk`."""
