"""python -m tests.manual: write the generated pages of the manual again."""

from tests.manual.pages import ROOT
from tests.manual.reference import GENERATED

for page, text in GENERATED.items():
    (ROOT / page).write_text(text(), encoding="utf-8")
