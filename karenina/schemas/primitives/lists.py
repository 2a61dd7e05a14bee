"""Primitives for collections."""

from typing import Any, Literal

from pydantic import Field

from karenina.schemas.primitives.base import VerificationPrimitive
from karenina.schemas.primitives.normalizers import Normalizer, apply_normalizers


class SetContainment(VerificationPrimitive):
    """The extracted items, as they are, equal, lie within, cover or overlap the expected ones."""

    mode: Literal["exact", "subset", "superset", "overlap"] = "exact"
    min_overlap: int | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        found, wanted = set(extracted), set(expected)
        match self.mode:
            case "exact":
                return found == wanted
            case "subset":
                return found <= wanted
            case "superset":
                return found >= wanted
            case "overlap":
                return len(found & wanted) >= (self.min_overlap or 1)


class OrderedMatch(VerificationPrimitive):
    """The same items in the same order, as normalised text."""

    normalize: list[Normalizer] = Field(default=["lowercase", "strip"])

    def check(self, extracted: Any, expected: Any) -> bool:
        return self._texts(extracted) == self._texts(expected)

    def _texts(self, items: Any) -> list[str]:
        return [apply_normalizers(self.normalize, str(item)) for item in items]
