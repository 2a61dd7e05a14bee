"""What is wrong with a run's rubrics, as far as can be known before any call and without running their code."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import cache

from karenina.grading.agentic.staffing import NEEDS_AN_AGENT, agentic, unstaffed
from karenina.grading.rubrics.bytecode import is_foreign
from karenina.grading.rubrics.selection import Source, is_unstaffed, sources_of
from karenina.schemas.checkpoint import Entry
from karenina.schemas.entities.rubric import CallableRubricTrait
from karenina.schemas.problems import some_of
from karenina.schemas.run.setup import Setup

_REMAKE = "Make the trait again with CallableRubricTrait.from_callable"
_MOST_NAMED = 3


def rubric_problems(setup: Setup, questions: Iterable[Entry]) -> list[str]:
    """One message for each cause, however many questions share it."""
    if not setup.config.rubric_enabled:
        return []
    fault_of = cache(_pickle_fault)
    found: dict[str, list[str]] = defaultdict(list)
    known: set[str] = set()
    for question in questions:
        for problem, is_global in _problems(sources_of(setup, question), fault_of):
            found[problem].extend([] if is_global else [question.id])
        rubrics = setup.global_rubric, setup.global_dynamic_rubric, question.rubric, question.dynamic_rubric
        known.update(name for rubric in rubrics if rubric for name in rubric.get_trait_names())
    unknown = (name for name in dict.fromkeys(setup.config.rubric_trait_names or ()) if name not in known)
    return [*(_where(ids) + problem for problem, ids in found.items()), *(_unknown(name, known) for name in unknown)]


def lack_of_agents(setup: Setup, questions: Iterable[Entry]) -> tuple[str | None, bool]:
    """What to say of agentic traits whose model is no agent, and whether they would make every row an error."""
    names: dict[str, None] = {}
    spoils_all = True
    for question in questions:
        sources = sources_of(setup, question)
        traits = agentic(trait for source in sources for trait in source.traits)
        for judge in setup.judges:
            names |= dict.fromkeys(unstaffed(traits, judge.model))
            spoils_all = spoils_all and is_unstaffed(sources, judge)
    if not names:
        return None, False
    rows = "every row" if spoils_all else "each row that needs one and has none"
    advice = "Give them one, or leave them out with rubric_trait_names."
    return (
        f"the agentic traits {some_of(names)} need {NEEDS_AN_AGENT}, so {rows} would be an error. {advice}",
        spoils_all,
    )


def _problems(sources: list[Source], fault_of: Callable[[bytes], str | None]) -> Iterator[tuple[str, bool]]:
    """Each problem, and whether the global rubrics alone cause it."""
    homes: dict[str, Source] = {}
    for source in sources:
        for trait in source.traits:
            if (first := homes.setdefault(trait.name, source)) is not source:
                clash = f"the trait name {trait.name!r} is in both {_title(first)} and {_title(source)}. Rename one."
                yield clash, first.is_global and source.is_global
            if isinstance(trait, CallableRubricTrait) and (fault := fault_of(trait.callable_code)):
                yield f"the function of trait {trait.name!r}, in {_title(source)}, {fault}", source.is_global


def _pickle_fault(pickled: bytes) -> str | None:
    try:
        if not is_foreign(pickled):
            return None
    except ValueError as error:
        return f"is not a whole pickle ({error}). {_REMAKE}."
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return (
        f"was pickled by another version of Python, and cannot run on {version}. "
        f"{_REMAKE} on Python {version}, or run on the Python that made it."
    )


def _title(source: Source) -> str:
    owner = "the global" if source.is_global else "the question's"
    return f"{owner} dynamic rubric" if source.is_dynamic else f"{owner} rubric"


def _where(ids: list[str]) -> str:
    if not ids:
        return ""
    more = f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else ""
    return f"question{'s' * (len(ids) > 1)} {', '.join(map(repr, ids[:_MOST_NAMED]))}{more}: "


def _unknown(name: str, known: set[str]) -> str:
    close = get_close_matches(name, sorted(known), n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Remove it, or add the trait."
    return f"rubric_trait_names has {name!r}, but no rubric of these questions has such a trait. {advice}"
