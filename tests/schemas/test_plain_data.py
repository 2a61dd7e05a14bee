import dataclasses
import enum
import math
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from karenina.encoding import plain_data


class Colour(enum.Enum):
    RED = "red"


class Place(BaseModel):
    name: str
    founded: date


@dataclasses.dataclass
class Pair:
    items: tuple


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ({3: ({"b", "a"}, Colour.RED, None)}, {"3": [["a", "b"], "red", None]}),
        (Place(name="\ud800", founded=date(1900, 1, 2)), {"name": "\ud800", "founded": "1900-01-02"}),
        (Pair((1, 2.5)), {"items": [1, 2.5]}),
        ([math.nan, -math.inf, Decimal("1.10"), b"a\xff"], ["nan", "-inf", "1.10", "a\\xff"]),
        (len, "<built-in function len>"),
    ],
)
def test_values_become_json_data(value, plain):
    assert plain_data(value) == plain
