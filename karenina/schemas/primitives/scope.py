"""Scopes, which say which turns of a conversation a check looks at."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

__all__ = ["AllTurns", "AnyTurn", "FirstTurn", "LastTurn", "TurnAt"]


class _AtNode(Protocol):
    @property
    def node_id(self) -> str: ...


T = TypeVar("T", bound=_AtNode)


class Scope(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def turns(self, history: Sequence[T]) -> Sequence[T]:
        """The turns that are in scope."""


class FirstTurn(Scope):
    """The first turn."""

    def turns(self, history: Sequence[T]) -> Sequence[T]:
        return history[:1]


class LastTurn(Scope):
    """The last turn."""

    def turns(self, history: Sequence[T]) -> Sequence[T]:
        return history[-1:]


class TurnAt(Scope):
    """The turn at `index`, counted from 0, or from the end if it is negative."""

    index: int

    def turns(self, history: Sequence[T]) -> Sequence[T]:
        return [history[self.index]] if -len(history) <= self.index < len(history) else []


class AtNodes(Scope):
    node_id: str | list[str] | None = None

    @property
    def nodes(self) -> list[str]:
        return [self.node_id] if isinstance(self.node_id, str) else self.node_id or []

    def turns(self, history: Sequence[T]) -> Sequence[T]:
        return [turn for turn in history if self.node_id is None or turn.node_id in self.nodes]


class AnyTurn(AtNodes):
    """One of the turns at these nodes, or at any node."""


class AllTurns(AtNodes):
    """Every turn at these nodes, or at any node."""
