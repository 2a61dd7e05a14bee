"""The settings of a run, and the rows that it produces."""

from karenina.schemas.verification.config import *
from karenina.schemas.verification.model_identity import *
from karenina.schemas.verification.result_components import *
