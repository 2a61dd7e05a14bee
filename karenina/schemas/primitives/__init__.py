"""The checks that a VerifiedField can use, and the strategies that combine them."""

from karenina.schemas.entities.composition import *
from karenina.schemas.primitives.comparisons import *
from karenina.schemas.primitives.normalizers import *
from karenina.schemas.primitives.scope import *
from karenina.schemas.primitives.trace import *
