"""Every primitive that compares an extracted value, at the path that templates import them from."""

from karenina.schemas.primitives.base import VerificationPrimitive
from karenina.schemas.primitives.dates import DateMatch, DateRange, DateTolerance
from karenina.schemas.primitives.lists import OrderedMatch, SetContainment
from karenina.schemas.primitives.numeric import (
    NumericExact,
    NumericGraded,
    NumericMaximum,
    NumericMinimum,
    NumericRange,
    NumericRangeGraded,
    NumericThresholdGraded,
    NumericTolerance,
)
from karenina.schemas.primitives.text import (
    BooleanMatch,
    ContainsAll,
    ContainsAny,
    ExactMatch,
    LiteralMatch,
    RegexMatch,
    SemanticMatch,
)

__all__ = [
    "BooleanMatch",
    "ContainsAll",
    "ContainsAny",
    "DateMatch",
    "DateRange",
    "DateTolerance",
    "ExactMatch",
    "LiteralMatch",
    "NumericExact",
    "NumericGraded",
    "NumericMaximum",
    "NumericMinimum",
    "NumericRange",
    "NumericRangeGraded",
    "NumericThresholdGraded",
    "NumericTolerance",
    "OrderedMatch",
    "RegexMatch",
    "SemanticMatch",
    "SetContainment",
    "VerificationPrimitive",
]
