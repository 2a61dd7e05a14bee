"""What a benchmark is written with: questions, templates and rubrics."""

from karenina.schemas.entities.answer import *
from karenina.schemas.entities.composition import *
from karenina.schemas.entities.conditional import *
from karenina.schemas.entities.question import *
from karenina.schemas.entities.rubric import *
from karenina.schemas.entities.verified_field import *
from karenina.schemas.primitives.comparisons import *
from karenina.schemas.primitives.normalizers import *
from karenina.schemas.primitives.trace import *
