"""Telling a failure that is one question's from one that every question would meet."""

# A model that has never worked is most likely set up wrongly, and gets less patience.
IN_A_ROW, IN_A_ROW_AT_FIRST = 10, 3


class Streak:
    """The different prompts that have failed in one way since the last one that did not."""

    def __init__(self, at_first: int = IN_A_ROW_AT_FIRST) -> None:
        self._prompts: set[int] = set()
        self._limit = at_first

    def end(self) -> None:
        self._prompts.clear()
        self._limit = IN_A_ROW

    def is_too_long_with(self, prompt: str) -> bool:
        self._prompts.add(hash(prompt))
        return len(self._prompts) >= self._limit
