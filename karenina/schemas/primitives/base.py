"""The two kinds of primitive. Subclass either to write your own."""

from abc import abstractmethod
from typing import Any

from pydantic import BaseModel, ConfigDict


class VerificationPrimitive(BaseModel):
    """Compares the value that the judge extracted with the ground truth."""

    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def check(self, extracted: Any, expected: Any) -> bool:
        """Whether the extracted value passes."""

    def score(self, extracted: Any, expected: Any) -> float:
        """Credit from 0 to 1: all or nothing, unless the primitive is a graded one."""
        return 1.0 if self.check(extracted, expected) else 0.0


class TracePrimitive(BaseModel):
    """Looks for something in the raw response, so its field needs no judge."""

    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def check_trace(self, raw_trace: str) -> bool:
        """Whether the response has it. The field passes when this equals its ground truth."""


Primitive = VerificationPrimitive | TracePrimitive
