"""Which traits apply to a question, how each is scored, and what would keep one from being scored."""

import opcode
import pickletools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from itertools import dropwhile
from typing import Any, Self

from karenina.encoding import Schema
from karenina.interfaces import DEEP_INTERFACES
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import (
    AgenticRubricTrait,
    CallableRubricTrait,
    JudgedTrait,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
    Trait,
    TraitLists,
)
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.validation import some_of
from karenina.schemas.verification.config import DeepJudgmentTraitConfig, VerificationConfig


@dataclass(frozen=True, slots=True)
class DeepSettings:
    """One trait's settings, with the run's defaults filled in."""

    excerpts: bool
    max_excerpts: int
    threshold: float
    retries: int
    search: bool


def deep_settings(config: VerificationConfig, question_id: str, trait: LLMRubricTrait) -> DeepSettings | None:
    """A trait's settings for deep judgment, or None if it is scored in the ordinary way."""
    if not isinstance(trait.kind, str) or not (chosen := _chosen(config, question_id, trait)).enabled:
        return None
    most, threshold, retries = chosen.max_excerpts, chosen.fuzzy_match_threshold, chosen.excerpt_retry_attempts
    return DeepSettings(
        excerpts=chosen.excerpt_enabled,
        max_excerpts=config.deep_judgment_rubric_max_excerpts_default if most is None else most,
        threshold=config.deep_judgment_rubric_fuzzy_match_threshold_default if threshold is None else threshold,
        retries=config.deep_judgment_rubric_excerpt_retry_attempts_default if retries is None else retries,
        search=chosen.search_enabled and chosen.excerpt_enabled,
    )


def searches(config: VerificationConfig, question_id: str, traits: Iterable[object]) -> bool:
    """Whether scoring these traits needs the search tool for rubrics."""
    names = config.rubric_trait_names
    judged = (trait for trait in traits if isinstance(trait, LLMRubricTrait) and (not names or trait.name in names))
    settings = (deep_settings(config, question_id, trait) for trait in judged)
    return config.rubric_enabled and any(item and item.search for item in settings)


def _chosen(config: VerificationConfig, question_id: str, trait: LLMRubricTrait) -> DeepJudgmentTraitConfig:
    if config.deep_judgment_rubric_mode == "enable_all":
        return DeepJudgmentTraitConfig(
            excerpt_enabled=config.deep_judgment_rubric_global_excerpts,
            search_enabled=config.deep_judgment_rubric_search,
        )
    if config.deep_judgment_rubric_mode == "custom" and config.deep_judgment_rubric_config:
        return config.deep_judgment_rubric_config.for_trait(question_id, trait.name)
    return DeepJudgmentTraitConfig(
        enabled=trait.deep_judgment_enabled,
        excerpt_enabled=trait.deep_judgment_excerpt_enabled,
        max_excerpts=trait.deep_judgment_max_excerpts,
        fuzzy_match_threshold=trait.deep_judgment_fuzzy_match_threshold,
        excerpt_retry_attempts=trait.deep_judgment_excerpt_retry_attempts,
        search_enabled=trait.deep_judgment_search_enabled,
    )


@dataclass(frozen=True, slots=True)
class ChosenTraits:
    """The chosen traits of one of a question's rubrics. `provenance` is as a row records it."""

    provenance: str
    is_global: bool
    traits: list[Trait]

    @property
    def is_dynamic(self) -> bool:
        return self.provenance == "dynamic"

    @property
    def needs_response(self) -> bool:
        """Static agentic traits are given the trace instead."""
        return any(self.is_dynamic or not isinstance(trait, AgenticRubricTrait) for trait in self.traits)


def sources_of(setup: Setup, question: StoredQuestion) -> list[ChosenTraits]:
    if not setup.config.rubric_enabled:
        return []
    names = setup.config.rubric_trait_names
    rubrics: list[tuple[str, bool, TraitLists | None]] = [
        ("global", True, setup.global_rubric),
        ("question_specific", False, question.rubric),
        ("dynamic", True, setup.global_dynamic_rubric),
        ("dynamic", False, question.dynamic_rubric),
    ]
    return [
        ChosenTraits(provenance, is_global, [trait for trait in rubric.traits if not names or trait.name in names])
        for provenance, is_global, rubric in rubrics
        if rubric
    ]


def traits_of(setup: Setup, question: StoredQuestion) -> list[Trait]:
    """The static and dynamic traits that apply to the question."""
    return [trait for source in sources_of(setup, question) for trait in source.traits]


@dataclass(frozen=True, slots=True)
class TraitGroups:
    """Traits by how they are scored. Each of `batches` shares a call. Agentic traits are not among them."""

    coded: list[RegexRubricTrait | CallableRubricTrait]
    batches: list[list[LLMRubricTrait]]
    singles: list[LLMRubricTrait]
    typed: list[LLMRubricTrait]
    metrics: list[MetricRubricTrait]
    deep: list[tuple[LLMRubricTrait, DeepSettings]]

    @classmethod
    def of(cls, config: VerificationConfig, question_id: str, traits: Iterable[Trait]) -> Self:
        work = cls([], [], [], [], [], [])
        batches: dict[tuple[bool, bool], list[LLMRubricTrait]] = defaultdict(list)
        for trait in traits:
            match trait:
                case RegexRubricTrait() | CallableRubricTrait():
                    work.coded.append(trait)
                case MetricRubricTrait():
                    work.metrics.append(trait)
                case LLMRubricTrait(is_template_kind=True):
                    work.typed.append(trait)
                case LLMRubricTrait() if settings := deep_settings(config, question_id, trait):
                    work.deep.append((trait, settings))
                case LLMRubricTrait() if config.rubric_evaluation_strategy == "sequential":
                    work.singles.append(trait)
                case LLMRubricTrait():
                    batches[trait.kind == "literal", trait.include_ground_truth].append(trait)
        work.batches.extend(batches.values())
        return work

    @property
    def calls(self) -> int:
        deep = sum(3 if settings.excerpts else 2 for _, settings in self.deep)
        return len(self.batches) + len(self.singles) + len(self.typed) + len(self.metrics) + deep


def rubric_calls(setup: Setup, question: StoredQuestion, judge: RunModel) -> Counter[int]:
    """The least calls that one row's rubric needs, by model, if every dynamic trait is present."""
    sources = sources_of(setup, question)
    checks_presence = any(source.is_dynamic and source.traits for source in sources)
    traits = [trait for source in sources for trait in source.traits]
    calls = Counter[int]() if lacks_agent(sources, judge) else least_calls(setup, agentic(traits), judge)
    calls[judge.number] += checks_presence + TraitGroups.of(setup.config, question.id, traits).calls
    return calls


def lacks_agent(sources: list[ChosenTraits], judge: RunModel) -> bool:
    """Whether this judge's rows are sure to be errors, for want of an agent."""
    return any(
        traits_without_agent(agentic(source.traits), judge.config) for source in sources if not source.is_dynamic
    )


_REMAKE = "Make the trait again with CallableRubricTrait.from_callable"
_MOST_NAMED = 3


def rubric_problems(setup: Setup, questions: Iterable[StoredQuestion]) -> list[str]:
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


def lack_of_agents(setup: Setup, questions: Iterable[StoredQuestion]) -> tuple[str | None, bool]:
    """What to say of agentic traits whose model is no agent, and whether they would make every row an error."""
    names: dict[str, None] = {}
    spoils_all = True
    for question in questions:
        sources = sources_of(setup, question)
        traits = agentic(trait for source in sources for trait in source.traits)
        for judge in setup.judges:
            names |= dict.fromkeys(traits_without_agent(traits, judge.config))
            spoils_all = spoils_all and lacks_agent(sources, judge)
    if not names:
        return None, False
    rows = "every row" if spoils_all else "each row that needs one and has none"
    advice = "Give them one, or leave them out with rubric_trait_names."
    return (
        f"the agentic traits {some_of(names)} need {NEEDS_AN_AGENT}, so {rows} would be an error. {advice}",
        spoils_all,
    )


def _problems(sources: list[ChosenTraits], fault_of: Callable[[bytes], str | None]) -> Iterator[tuple[str, bool]]:
    """Each problem, and whether the global rubrics alone cause it."""
    homes: dict[str, ChosenTraits] = {}
    for source in sources:
        for trait in source.traits:
            if (first := homes.setdefault(trait.name, source)) is not source:
                clash = f"the trait name {trait.name!r} is in both {_title(first)} and {_title(source)}. Rename one."
                yield clash, first.is_global and source.is_global
            if (
                isinstance(trait, CallableRubricTrait)
                and trait.callable_code
                and (fault := fault_of(trait.callable_code))
            ):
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


def _title(source: ChosenTraits) -> str:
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


# Whether a pickled function was compiled by this Python, found without unpickling it. A pickle does not say which
# Python wrote it, and running another's bytecode can crash the interpreter. But each version numbers its instructions,
# and pads them with caches, in its own way.
_CODE_TYPE = "CodeType"
_MARK = object()
# A code object is made from up to six counts and flags, and then its bytecode.
_BYTECODE_WITHIN = 7
_BEFORE_RESUME = ("COPY_FREE_VARS", "MAKE_CELL", "EXTENDED_ARG", "RETURN_GENERATOR", "POP_TOP")


def is_foreign(pickled: bytes) -> bool:
    """Whether a pickle holds another Python's bytecode. Raises ValueError if it is no pickle."""
    return not all(map(_is_native, _bytecodes(pickled)))


def _bytecodes(pickled: bytes) -> Iterator[bytes]:
    values = _pushed_values(pickled)
    for at, value in enumerate(values):
        if value is _MARK and at and values[at - 1] == _CODE_TYPE:
            arguments = values[at + 1 : at + 1 + _BYTECODE_WITHIN]
            yield from [argument for argument in arguments if isinstance(argument, bytes)][:1]


def _pushed_values(pickled: bytes) -> list[object]:
    """The pickle's constants in order. cloudpickle gets the type of code by calling a function with its name."""
    values: list[object] = [None]
    memo: dict[object, object] = {}
    for step, argument, _ in pickletools.genops(pickled):
        if step.name == "MEMOIZE":
            memo[len(memo)] = values[-1]
        elif step.name in ("BINGET", "LONG_BINGET"):
            values.append(memo.get(argument))
        elif step.name == "MARK":
            values.append(_MARK)
        elif step.name != "FRAME" and not (step.name in ("TUPLE1", "REDUCE") and values[-1] == _CODE_TYPE):
            values.append(argument)
    return values


def _is_native(code: bytes) -> bool:
    names, at = [], 0
    while at < len(code):
        name = opcode.opname[code[at]]
        end = at + 2 + 2 * _caches(name) if name in opcode.opmap else at
        if name == "CACHE" or not at < end <= len(code) or any(code[at + 2 : end]):
            return False
        names.append(name)
        at = end
    return next(dropwhile(_BEFORE_RESUME.__contains__, names), None) == "RESUME"


def _caches(name: str) -> int:
    # No public name has this table. It is by number up to Python 3.12, and by name after.
    table = vars(opcode)["_inline_cache_entries"]
    return int(table.get(name, 0) if isinstance(table, dict) else table[opcode.opmap[name]])


NO_CLASS = -1
REPLY_KEYS = {"boolean": "result", "score": "score", "literal": "classification"}
_TRUTHS = {"true": True, "false": False}


def value_schema(trait: JudgedTrait) -> Schema:
    """The schema of a boolean, score or literal trait."""
    if trait.kind == "boolean":
        return {"type": "boolean"}
    if trait.kind == "score":
        return {"type": "integer", "minimum": trait.min_score, "maximum": trait.max_score}
    return {"type": "string", "enum": list(trait.classes or ())}


def read_value(trait: LLMRubricTrait, raw: object) -> tuple[bool | int, str | None]:
    """The value and, for a literal, its label. A score is clamped, and an unknown label is NO_CLASS.

    Anything else is a ValueError that is fit to show the judge.
    """
    if trait.kind == "boolean":
        return read_truth(raw), None
    if trait.kind == "score":
        return max(trait.min_score, min(trait.max_score, read_whole_number(raw))), None
    return _class_of(list(trait.classes or ()), raw)


def read_truth(raw: object) -> bool:
    truth = _TRUTHS.get(raw.strip().lower()) if isinstance(raw, str) else raw
    if not isinstance(truth, bool):
        raise ValueError(f"the value must be true or false, not {raw!r:.100}")
    return truth


def by_trait_name(reply: dict[str, Any], key: str, field: str) -> dict[str, object]:
    """Each trait's `field`, from a list of entries. A trait that is given different values has none."""
    if not isinstance(entries := reply.get(key), list):
        raise ValueError(f'"{key}" must be a list')
    values: dict[str, object] = {}
    for entry in entries:
        if isinstance(entry, dict) and isinstance(name := entry.get("trait_name"), str):
            value = entry.get(field)
            values[name] = value if values.get(name, value) == value else None
    return values


def read_whole_number(raw: object) -> int:
    if isinstance(raw, int) and not isinstance(raw, bool):
        return raw
    with suppress(ValueError):
        if isinstance(raw, float | str) and (number := float(raw)).is_integer():
            return int(number)
    raise ValueError(f"the value must be a whole number, not {raw!r:.100}")


def _class_of(labels: list[str], raw: object) -> tuple[int, str]:
    # A judge that is not held to the schema writes a label such as "2" or "true" without its quotes.
    if not isinstance(raw, str | int) or not (given := str(raw).strip()):
        raise ValueError(f"the value must be one of {labels}, not {raw!r:.100}")
    if raw in labels:
        return labels.index(str(raw)), str(raw)
    matches = ((index, label) for index, label in enumerate(labels) if label.strip().lower() == given.lower())
    return next(matches, (NO_CLASS, given))


# What is investigated, by which model, and in how many calls. Light to import, so that the driver can plan.
NEEDS_AN_AGENT = f"a judge or a model_override whose interface is {' or '.join(DEEP_INTERFACES)}"


def parses_workspace(config: VerificationConfig) -> bool:
    """Whether templates are filled from files, so that an answer's words need not hold its results."""
    return config.agentic_parsing and config.agentic_judge_context != "trace_only"


def agentic(traits: Iterable[Trait]) -> list[AgenticRubricTrait]:
    return [trait for trait in traits if isinstance(trait, AgenticRubricTrait)]


def traits_without_agent(traits: Iterable[AgenticRubricTrait], judge: ModelConfig) -> list[str]:
    """The names of the traits whose model cannot investigate."""
    return [trait.name for trait in traits if (trait.model_override or judge).interface not in DEEP_INTERFACES]


def is_shared(config: VerificationConfig, traits: Sequence[AgenticRubricTrait], judge: ModelConfig) -> bool:
    """Whether one investigation is tried for all of the traits."""
    models = [trait.model_override or judge for trait in traits]
    return config.agentic_rubric_strategy == "shared" and len(models) > 1 and models.count(models[0]) == len(models)


def trait_model_for(setup: Setup, trait: AgenticRubricTrait) -> int | None:
    """The place of a trait's model among the setup's `trait_models`, or None if the judge scores it."""
    return setup.trait_configs.index(trait.model_override) if trait.model_override else None


def least_calls(setup: Setup, traits: Sequence[AgenticRubricTrait], judge: RunModel) -> Counter[int]:
    """The calls that agentic traits need, by model, if every investigation takes one turn."""
    places = (trait_model_for(setup, trait) for trait in traits if not traits_without_agent([trait], judge.config))
    models = [judge.number if place is None else setup.trait_models[place].number for place in places]
    return Counter(models + (models[:1] if is_shared(setup.config, traits, judge.config) else models))
