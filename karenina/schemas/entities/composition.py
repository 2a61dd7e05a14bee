"""The strategy nodes, at the path that templates import them from."""

from karenina.schemas.primitives.composition import AllOf, AnyOf, AtLeastN, FieldCheck

__all__ = ["AllOf", "AnyOf", "AtLeastN", "FieldCheck"]
