"""The agents that run as LangGraph graphs: LangChain's own, and deepagents'."""
