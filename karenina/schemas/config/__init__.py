"""The settings of one model, and of the examples that it is shown."""

from karenina.schemas.config.models import *
