"""The checks that a VerifiedField can use, and the strategies that combine them."""

from karenina.schemas.primitives.answers import AnswerMatch
from karenina.schemas.primitives.base import VerificationPrimitive
from karenina.schemas.primitives.composition import AllOf, AnyOf, AtLeastN, FieldCheck
from karenina.schemas.primitives.dates import DateMatch, DateRange, DateTolerance
from karenina.schemas.primitives.lists import OrderedMatch, SetContainment
from karenina.schemas.primitives.normalizers import Normalizer, SynonymMap, apply_normalizer, apply_normalizers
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
from karenina.schemas.primitives.trace import TraceContains, TraceLength, TracePrimitive, TraceRegex

__all__ = [
    "AllOf",
    "AnswerMatch",
    "AnyOf",
    "AtLeastN",
    "BooleanMatch",
    "ContainsAll",
    "ContainsAny",
    "DateMatch",
    "DateRange",
    "DateTolerance",
    "ExactMatch",
    "FieldCheck",
    "LiteralMatch",
    "Normalizer",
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
    "SynonymMap",
    "TraceContains",
    "TraceLength",
    "TracePrimitive",
    "TraceRegex",
    "VerificationPrimitive",
    "apply_normalizer",
    "apply_normalizers",
]
