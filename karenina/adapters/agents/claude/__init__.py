"""The agents of `claude_agent_sdk` (the CLI) and `claude_tool` (the tool runner)."""
