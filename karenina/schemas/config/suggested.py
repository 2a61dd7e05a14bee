"""The hosted models to suggest. A test holds the presets and the manual to these, and these to the SDKs."""

SMALL_OPENAI = "gpt-6-luna"
MEDIUM_OPENAI = "gpt-6.1-terra"
LARGE_OPENAI = "gpt-6.2-sol"
SMALL_ANTHROPIC = "claude-haiku-5-5"
