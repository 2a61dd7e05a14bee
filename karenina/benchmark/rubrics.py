"""A benchmark's rubrics: those of all its questions, and each question's own."""

from karenina.benchmark.contents import BenchmarkContents
from karenina.benchmark.entries import has_rubric, own_copy, with_trait
from karenina.schemas.entities.rubric import DynamicRubric, Rubric, Trait


class Rubrics(BenchmarkContents):
    """Rubrics are copied on the way in and out. Setting None removes one."""

    def get_global_rubric(self) -> Rubric | None:
        return own_copy(self._checkpoint.global_rubric, Rubric)

    def set_global_rubric(self, rubric: Rubric | None) -> None:
        self._checkpoint.global_rubric = own_copy(rubric, Rubric)

    def add_global_rubric_trait(self, trait: Trait) -> None:
        self._checkpoint.global_rubric = with_trait(self._checkpoint.global_rubric, trait)

    def get_global_dynamic_rubric(self) -> DynamicRubric | None:
        return own_copy(self._checkpoint.global_dynamic_rubric, DynamicRubric)

    def set_global_dynamic_rubric(self, dynamic_rubric: DynamicRubric | None) -> None:
        self._checkpoint.global_dynamic_rubric = own_copy(dynamic_rubric, DynamicRubric)

    def get_question_rubric(self, question_id: str) -> Rubric | None:
        return own_copy(self._entry(question_id).rubric, Rubric)

    def set_question_rubric(self, question_id: str, rubric: Rubric | None) -> None:
        self._change(self._entry(question_id), rubric=own_copy(rubric, Rubric))

    def add_question_rubric_trait(self, question_id: str, trait: Trait) -> None:
        entry = self._entry(question_id)
        self._change(entry, rubric=with_trait(entry.rubric, trait))

    def get_question_dynamic_rubric(self, question_id: str) -> DynamicRubric | None:
        return own_copy(self._entry(question_id).dynamic_rubric, DynamicRubric)

    def set_question_dynamic_rubric(self, question_id: str, dynamic_rubric: DynamicRubric | None) -> None:
        self._change(self._entry(question_id), dynamic_rubric=own_copy(dynamic_rubric, DynamicRubric))

    def clear_global_rubric(self) -> bool:
        """Returns whether there was one. The global dynamic rubric stays."""
        rubric, self._checkpoint.global_rubric = self._checkpoint.global_rubric, None
        return rubric is not None

    def clear_all_rubrics(self) -> int:
        """Remove the global rubrics and every question's, dynamic ones too, and return how many there were."""
        checkpoint = self._checkpoint
        removed = [checkpoint.global_rubric, checkpoint.global_dynamic_rubric]
        checkpoint.global_rubric = checkpoint.global_dynamic_rubric = None
        for entry in list(filter(has_rubric, checkpoint.entries.values())):
            removed += [entry.rubric, entry.dynamic_rubric]
            self._change(entry, rubric=None, dynamic_rubric=None)
        return sum(rubric is not None for rubric in removed)
