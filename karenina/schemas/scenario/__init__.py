"""Scenarios as data: graphs of turns, the checks on them, and the conversations that come of them."""

from karenina.schemas.scenario.checks import *
from karenina.schemas.scenario.definition import *
from karenina.schemas.scenario.state import *
from karenina.schemas.scenario.types import *
