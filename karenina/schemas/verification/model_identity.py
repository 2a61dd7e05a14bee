"""What tells one model of a run from another."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from karenina.schemas.config.models import ModelConfig

__all__ = ["ModelIdentity"]


class ModelIdentity(BaseModel):
    """Names a model in rows. `config_id` is its id where that differs from its name; `tools` are its MCP servers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    interface: str
    model_name: str
    tools: list[str] = []
    config_id: str | None = None

    @classmethod
    def from_model_config(cls, config: ModelConfig, *, role: Literal["answering", "parsing"] = "answering") -> Self:
        return cls(
            interface=config.interface,
            model_name=config.model_name,
            tools=sorted(config.mcp_urls_dict or ()) if role == "answering" else [],
            config_id=None if config.id == config.model_name else config.id,
        )

    @property
    def canonical_key(self) -> str:
        """The model in task keys and result ids. Names may hold colons, so never split it."""
        config_id = f":{self.config_id}" if self.config_id else ""
        return f"{self.interface}:{self.model_name}{config_id}:{'|'.join(sorted(self.tools))}"

    @property
    def display_string(self) -> str:
        """The model in tables, filters and replay keys."""
        config_id = f" ({self.config_id})" if self.config_id else ""
        tools = f" +[{', '.join(sorted(self.tools))}]" if self.tools else ""
        return f"{self.interface}:{self.model_name}{config_id}{tools}"

    @property
    def label(self) -> str:
        """The display string less the interface, for narrow tables."""
        return self.display_string.removeprefix(f"{self.interface}:")

    def __hash__(self) -> int:
        return hash(self.canonical_key)
