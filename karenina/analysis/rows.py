"""Reading the rows of exports and saved runs, and pooling those of several files."""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import RootModel, ValidationError

from karenina import files
from karenina.display import counted, money, path_of
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.schemas.messages import AI_HEADER
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import fields_read, traits_without_scores
from karenina.schemas.run import ANSWER_STAGE, EarlyStop
from karenina.schemas.usage import Spend
from karenina.schemas.validation import parse, some_of
from karenina.schemas.verification import VerificationResult
from karenina.storage.export_json import Head, Untried, early_stop_in, head_of_rows, head_of_run, says_incomplete
from karenina.storage.exports import (
    check_format,
    is_complete_export,
    read_all_but_rows,
    read_head_metadata,
    read_lines,
    write_rows,
)
from karenina.storage.journal import STATE_SUFFIX
from karenina.storage.rows import (
    EndingSummary,
    IdentitySummary,
    MetadataSummary,
    RowDetail,
    RowSummary,
    RubricDetail,
    TemplateDetail,
    identity_of,
    read_summary,
)
from karenina.storage.saved_run import export_info, is_finished, load_saved_run


@dataclass(frozen=True)
class RowSource:
    """An export, a journal or a result set, as the rows that it holds."""

    name: str
    lines: Callable[[], Iterable[bytes]]
    """Gives each row's JSON, the same on every call."""
    untried: Sequence[Untried] = ()
    head: Callable[[], Head] = dict
    """Gives all that is known of the rows' run, which may be nothing."""
    benchmark: str | None = None
    early_stop: EarlyStop | None = None
    is_superseded: bool = False
    """Whether it is the export of an earlier run than the unfinished one that saves to the same place."""


def source_at(location: files.Location) -> RowSource:
    """An export, or the journal of a run that is unfinished. That is read as it is now, and may still be growing."""
    name = str(location)
    if not name.endswith(STATE_SUFFIX) and not files.exists(name) and files.exists(name + STATE_SUFFIX):
        name += STATE_SUFFIX
    if name.endswith(STATE_SUFFIX) and not is_finished(name):
        saved = load_saved_run(name)
        plan, reader = saved.outline(), saved.read()
        info = export_info(plan, reader)
        return RowSource(
            name, lambda: reader.all_lines(plan.order), info.untried, lambda: head_of_run(info), info.benchmark_name
        )
    name = name.removesuffix(STATE_SUFFIX)
    known = read_head_metadata(name)
    missing = parse(RootModel[list[Untried]], known.get("untried") or [], f"{name}, untried").root
    benchmark = str(known.get("benchmark_name") or "") or None
    is_superseded = files.exists(name + STATE_SUFFIX) and not missing and is_complete_export(name)
    lines, head = partial(read_lines, name), partial(read_all_but_rows, name)
    return RowSource(name, lines, missing, head, benchmark, early_stop_in(known, name), is_superseded)


def source_of(rows: Sequence[VerificationResult], metadata: Mapping[str, Any] | None = None) -> RowSource:
    name = "the result set"
    return RowSource(name, lambda: (row.to_line() for row in rows), early_stop=early_stop_in(metadata or {}, name))


# Leaves out NaN, infinity, and numbers whose sum would overflow.
_LARGEST_SCORE = 1e300


Unit = tuple[str, str, int]
"""An answer by name: its question's id, its answerer and its replicate."""


class ReportQuestion(msgspec.Struct, frozen=True, gc=False):
    id: str
    text: str
    expected: str | None
    keywords: tuple[str, ...]
    template_id: str
    scenario: str | None = None
    path: tuple[str, ...] = ()
    """A turn is the same question for all who came to it by the same path."""


class ReportTurn(msgspec.Struct, gc=False):
    is_last: bool
    """A row of biocypher/karenina does not say, and any may be."""
    ending: EndingSummary | None
    answered_by: str | None
    judged_by: str | None
    """The models that its node named in place of the run's."""


class ReportRow(msgspec.Struct, gc=False):
    """What the statistics need of a row. It is small, so that every row of a large run fits in memory."""

    question: ReportQuestion
    answerer: str
    judge: str
    replicate: int
    outcome: Outcome
    is_rated: bool
    """Whether it belongs in a pass rate."""
    cause: str | None
    """Why the answerer gave no answer."""
    answer: int
    """A digest of the answer's text, or 0 for none."""
    reading: str | None
    """What the judge read in a wrong answer."""
    traits: dict[str, bool | float | str | None] | None
    """A trait that applied and got no score has None."""
    missed_rubric: bool
    """Whether it ended before the rubric that its run has, so that it does not say which traits apply."""
    answer_spend: Spend | None
    judge_spend: Spend | None
    lost_spend: Spend | None
    """What the answerer was paid for tries that gave no answer. Only one of a unit's rows has it."""
    seconds: float
    timestamp: str
    run: str | None
    source: int
    line: int
    is_overruled: bool = False
    """Whether a person's label has taken the place of the judge's verdict."""
    turn: ReportTurn | None = None
    conversation: str | None = None

    @property
    def cluster(self) -> str:
        """What intervals and comparisons count. The turns of a conversation are not independent."""
        return self.conversation or self.question.id

    @property
    def unit(self) -> Unit:
        return self.question.id, self.answerer, self.replicate

    @property
    def is_scored(self) -> bool:
        return self.is_rated and (self.outcome is Outcome.PASSED or self.outcome is Outcome.WRONG)

    @property
    def is_open(self) -> bool:
        """Whether it lacks a verdict that would be in the pass rate."""
        return self.is_rated and not self.is_scored

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED


def answer_text(trace: str) -> str:
    """An answer as people are shown it. Headers tell a trace's messages apart, so a lone message does without."""
    rest = trace.removeprefix(AI_HEADER)
    return (trace if AI_HEADER in rest else rest).replace("\r\n", "\n").strip()


def digest_of(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())


def rows_in(source: RowSource, number: int) -> Iterator[ReportRow]:
    questions: dict[ReportQuestion, ReportQuestion] = {}
    for index, line in enumerate(source.lines()):
        if (detail := read_summary(line, RowDetail)) is None:
            raise InputError(f"{source.name}, row {index + 1}: is not a whole result row")
        row = report_row(detail, number, index)
        row.question = questions.setdefault(row.question, row.question)
        yield row


def report_row(detail: RowDetail, source: int = 0, line: int = 0) -> ReportRow:
    about, part = detail.metadata, detail.template or TemplateDetail()
    outcome, is_rated = detail.standing
    cause = about.failure.cause if about.failure else None
    ended_early = cause is not None or outcome in (Outcome.UNSCORED, Outcome.PENDING)
    answering, earlier = detail.stages.get(ANSWER_STAGE, detail.lost), detail.earlier_tries
    judging = [*detail.judging, *filter(None, [earlier.get("judge")])]
    path, turn = about.scenario_path or (), None
    if about.scenario_id:
        ending = detail.turn.ending if detail.turn else None
        own = zip((about.answering, about.parsing), detail.run_models, strict=True)
        turn = ReportTurn(bool(ending or not detail.turn), ending, *(None if a == b else _name(a) for a, b in own))
    answerer, judge = detail.run_models
    return ReportRow(
        ReportQuestion(
            id_of(about),
            about.question_text,
            about.raw_answer,
            about.keywords or (),
            about.template_id,
            about.scenario_id,
            path,
        ),
        _name(answerer),
        _name(judge),
        about.replicate or 1,
        outcome,
        is_rated,
        cause,
        digest_of(answer_text(detail.answer)) if detail.answer else 0,
        _reading(about, part) if outcome is Outcome.WRONG and not cause else None,
        _traits(detail.rubric) if detail.rubric else None,
        ended_early and not detail.rubric and about.evaluation_mode != "template_only",
        _shared(Spend.of(answering)) if answering else None,
        _shared(Spend.of(*judging)) if judging else None,
        Spend.of(earlier["answerer"]) if "answerer" in earlier else None,
        about.execution_time,
        sys.intern(about.timestamp),
        about.run_name and sys.intern(about.run_name),
        source,
        line,
        turn=turn,
    )


@lru_cache(maxsize=1 << 16)
def _shared(spend: Spend) -> Spend:
    """Spends would be half of a row's memory, and many are equal, as are those of an answer under each judge."""
    return spend


def id_of(about: MetadataSummary) -> str:
    """A conversation may ask one question several times, so a turn goes by the path that led to it."""
    if not about.scenario_id:
        return about.question_id
    path, number = about.scenario_path or (), (about.scenario_turn or 0) + 1
    return f"{about.scenario_id}: {f'turn {number}' if is_numbered(path) else path_of(path)}"


def is_numbered(path: Sequence[str]) -> bool:
    """Whether its nodes are only the numbers of its turns, as those from a sheet are."""
    return all(node == str(number) for number, node in enumerate(path, 1))


def cluster_of(row: ReportRow, *, is_only_one: bool) -> str:
    """A scenario's replicates go together, as a question's do, unless the figure is about that scenario alone."""
    return f"{row.question.scenario}" + f", replicate {row.replicate}" * (is_only_one and row.replicate > 1)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each model's name less its interface and the command line's default id, unless only those tell two apart."""
    short = {name: re.sub(r" \((answering|parsing)-1\)", "", name.partition(":")[2]) for name in names}
    uses = Counter(short.values())
    return {name: label if uses[label] == 1 else name for name, label in short.items()}


@cache
def _name(identity: IdentitySummary) -> str:
    return identity_of(identity).display_string


def _reading(about: MetadataSummary, part: TemplateDetail) -> str | None:
    return wrong_answer(part.parsed_llm_response, part.parsed_gt_response or {}, part.field_results, about.raw_answer)


def _traits(rubric: RubricDetail) -> dict[str, bool | float | str | None]:
    kinds = (
        rubric.llm_trait_scores,
        rubric.regex_trait_scores,
        rubric.callable_trait_scores,
        rubric.agentic_trait_scores,
    )
    scores = {name: score for kind in kinds for name, score in (kind or {}).items()}
    for trait, metrics in (rubric.metric_trait_scores or {}).items():
        scores |= {f"{trait}.{name}": score for name, score in metrics.items()} or {trait: None}
    # A class is counted by its label, since its number is only a position. One of -1 was not recognised.
    labels = {name: None if scores.pop(name, 0) == -1 else of for name, of in (rubric.llm_trait_labels or {}).items()}
    missing = dict.fromkeys(traits_without_scores(rubric.trait_provenance, [*scores, *labels]))
    # A template trait's fields may hold text or lists, which have no mean.
    numbers = {
        name: score if score is not None and abs(score) < _LARGEST_SCORE else None
        for name, score in scores.items()
        if isinstance(score, int | float | None)
    }
    return {sys.intern(name): score for name, score in {**numbers, **labels, **missing}.items()}


_LONGEST = 300
_TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def wrong_answer(
    parsed: Mapping[str, Any] | None,
    truths: Mapping[str, Any],
    results: Mapping[str, Any] | None,
    expected: str | None,
) -> str | None:
    """The values that differ from the ground truth. None if no field says what was answered instead.

    A yes-or-no field is a check on the answer, such as "names the right gene", which any wrong answer fails alike. It
    is the answer itself only where the `expected` answer is that field's yes or no.
    """
    fields = fields_read(parsed)
    checks = [name for name, value in fields.items() if _is_yes_or_no(value)]
    truth = _TRUTHS.get((expected or "").strip(" .\n").casefold())
    if len(checks) == 1 and truth is not None and truths.get(checks[0], truth) in (truth, expected):
        checks = []
    values = {name: value for name, value in fields.items() if name not in checks}
    wrong = {
        name: value
        for name, value in values.items()
        if value not in (None, "", [], {})
        and not (results.get(name) if results is not None else name in truths and truths[name] == value)
    }
    if not wrong:
        return None
    value = next(iter(wrong.values())) if len(values) == 1 else wrong
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return (value if isinstance(value, str) else to_json(value).decode())[:_LONGEST]


def _is_yes_or_no(value: object) -> bool:
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return bool(parts) and all(isinstance(part, bool) for part in parts)


_Run = tuple[int, str | None]
_Answers = dict[tuple[str, int], int]


@dataclass(frozen=True)
class PooledRows:
    """The rows of several sources, with one row for each triple."""

    sources: Sequence[RowSource]
    rows: list[ReportRow]
    untried: dict[tuple[str, str], int]
    """The triples without a row, by answerer and judge."""
    notes: list[str]

    @property
    def stopped_early(self) -> bool:
        """Whether the results themselves may have decided how many rows there are."""
        return any(source.early_stop for source in self.sources)


def pool(sources: Sequence[RowSource]) -> PooledRows:
    rows, notes = list[ReportRow](), list[str]()
    for number, source in enumerate(sources):
        own = list(rows_in(source, number))
        if stop := source.early_stop:
            counted_in = [row for row in own if stop.counts(row.answerer, row.question.id)]
            own, notes = counted_in, [*notes, _early_stop_note(stop, counted_in, len(own) - len(counted_in))]
        rows += own
    notes += _tell_questions_apart(sources, rows)
    notes += _cluster_turns([row for row in rows if row.turn])
    notes += (superseded(source) for source in sources if source.is_superseded)
    untried = _untried(sources, rows)
    if not rows and not untried:
        raise InputError(
            f"{', '.join(source.name for source in sources)}: holds no rows, so there is nothing to report"
        )
    notes += _tell_runs_apart(sources, rows)
    kept: dict[tuple[str, str, int, str], ReportRow] = {}
    flips = 0
    for row in rows:
        if (other := kept.setdefault(key := (*row.unit, row.judge), row)) is not row:
            flips += other.is_scored and row.is_scored and other.passed != row.passed
            older, kept[key] = sorted([other, row], key=_worth)
            kept[key].traits = _traits_of_both(older, kept[key])
    if flips:
        notes.append(f"A judge's verdicts on the same answer differ in {counted(flips, 'case')}. The newer row counts.")
    rows = list(kept.values())
    return PooledRows(sources, rows, untried, [*notes, *_edited_templates(rows)])


def _cluster_turns(turns: list[ReportRow]) -> Iterator[str]:
    is_only_one = len({row.question.scenario for row in turns}) == 1
    for row in turns:
        row.conversation = cluster_of(row, is_only_one=is_only_one)
    if named := sum(bool(row.turn.answered_by) for row in turns if row.turn):
        yield f"A node's own model answered in {counted(named, 'row')}. Each counts for its conversation's answerer."
    if not all(row.turn and row.turn.ending for row in turns if row.turn and row.turn.is_last):
        yield "An export of biocypher/karenina does not say how its conversations ended, nor what their outcomes were."


def superseded(source: RowSource) -> str:
    return (
        f"{source.name} is of an earlier run. A newer one is unfinished: to see that, name {source.name}{STATE_SUFFIX}."
    )


def _early_stop_note(stop: EarlyStop, rows: list[ReportRow], beyond: int) -> str:
    """What was saved is what the other questions would have taken, at each answerer's own average."""
    names, asked = short_names(stop.asked), set(stop.asked.values())
    each = ", ".join(f"{count:,} for {names[name]}" for name, count in stop.asked.items())
    spends = {(row.unit, None): row.answer_spend for row in rows} | {(r.unit, r.judge): r.judge_spend for r in rows}
    scaled = [
        (spend, stop.questions / stop.asked.get(unit[1], stop.questions) - 1)
        for (unit, _), spend in spends.items()
        if spend
    ]
    share = 1 - sum(stop.asked.values()) / (stop.questions * len(stop.asked))
    dollars = sum(spend.dollars * factor for spend, factor in scaled)
    saved = f"{share:.0%} of the answers" + f", or about {money(dollars)}" * bool(dollars)
    outcome = f"The run stopped early, after {max(asked):,} of {counted(stop.questions, 'question')}"
    outcome += f" ({each})" * (len(asked) > 1) + f". That saved {saved}."
    return " ".join(
        [
            outcome if share else f"The run could have stopped early, but needed all {stop.questions:,} questions.",
            "The intervals of its pass rates and comparisons are wider, so that they hold wherever it stops.",
            *[f"They leave out {counted(beyond, 'row')} of later questions."] * bool(beyond),
        ]
    )


def _worth(row: ReportRow) -> tuple[bool, bool, str]:
    """The key that picks among one triple's rows: the final one, then one with a verdict, then the newer."""
    return row.outcome is not Outcome.PENDING, row.is_rated, row.timestamp


def _traits_of_both(older: ReportRow, newer: ReportRow) -> dict[str, bool | float | str | None]:
    """The scores of two rows of one triple. A score is kept even if the other row failed to get one."""
    old, new = older.traits or {}, newer.traits or {}
    scores = {name: score for traits in (old, new) for name, score in traits.items() if score is not None}
    return dict.fromkeys(traits_without_scores({**old, **new}, scores)) | scores


def _untried(sources: Sequence[RowSource], rows: list[ReportRow]) -> dict[tuple[str, str], int]:
    """The triples without a row. A file with more rows of the same models and questions may have finished them."""
    if not any(source.untried for source in sources):
        return {}
    counts = Counter((row.source, row.answerer, row.judge) for row in rows)
    questions: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        questions[row.source].add(row.question.id)
    found = {}
    for number, source in enumerate(sources):
        wider = [other for other in range(len(sources)) if set() < questions[number] <= questions[other]]
        for item in source.untried:
            pair = item.answering.display_string, item.parsing.display_string
            since = max((counts[other, *pair] - counts[number, *pair] for other in wider), default=0)
            found[pair] = max(0, item.count - since)
    return found


def _tell_questions_apart(sources: Sequence[RowSource], rows: list[ReportRow]) -> Iterator[str]:
    """Give other ids to questions that only share one, as two sheets do that are both numbered from 1."""
    texts: dict[str, str] = {}
    renamed: dict[tuple[str, str], ReportQuestion] = {}
    for row in rows:
        question = row.question
        if texts.setdefault(question.id, question.text) != question.text:
            own = replace(question, id=f"{question.id} [{sources[row.source].name}]")
            row.question = renamed.setdefault((question.id, question.text), own)
    if renamed:
        ids = dict.fromkeys(question for question, _ in renamed)
        yield f"The ids {some_of(ids)} stand for different questions in different files, which are counted apart."


def _tell_runs_apart(sources: Sequence[RowSource], rows: list[ReportRow]) -> Iterator[str]:
    """Rename an answerer that gave other answers in another run: it may have had another prompt or temperature."""
    runs: dict[str, dict[_Run, list[ReportRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        runs[row.answerer][row.source, row.run].append(row)
    for answerer, own in runs.items():
        if len(own) < 2 or len(groups := _groups(own)) < 2:
            continue
        are_in_one_file = len({group[0][0] for group in groups}) < len(groups)
        for group in groups:
            source, run = group[0]
            name = f"{answerer} [{sources[source].name}{f': {run}' if are_in_one_file else ''}]"
            for row in (row for member in group for row in own[member]):
                row.answerer = name
        yield f"{answerer} answered the same questions in {len(groups)} runs, which are reported apart."


def _groups(runs: dict[_Run, list[ReportRow]]) -> list[list[_Run]]:
    groups: list[tuple[list[_Run], _Answers]] = []
    for run, rows in runs.items():
        answers = {
            (f.question.id, f.replicate): f.answer for f in rows if f.answer and f.outcome is not Outcome.PENDING
        }
        for members, known in groups:
            if all(known.get(unit, answer) == answer for unit, answer in answers.items()):
                members.append(run)
                known.update(answers)
                break
        else:
            groups.append(([run], answers))
    return [members for members, _ in groups]


def _edited_templates(rows: list[ReportRow]) -> Iterator[str]:
    templates: dict[str, str] = {}
    questions = (row.question for row in rows)
    if edited := dict.fromkeys(q.id for q in questions if templates.setdefault(q.id, q.template_id) != q.template_id):
        yield f"Not all rows were checked by the same template for {some_of(edited)}, so they may not be comparable."


class Converted(NamedTuple):
    rows: int
    is_incomplete: bool


def convert(results: str, output: str, *, overwrite: bool = False) -> Converted:
    """Copy an export, or what an unfinished run has saved so far, to the format that `output`'s suffix names."""
    kind = check_format(output)
    _check_output(results, output, overwrite=overwrite)
    source = source_at(results)
    outcomes = list(_outcomes(source))
    known = source.head()
    head = head_of_rows(outcomes) | {key: value for key, value in known.items() if value}
    try:
        write_rows(output, kind, source.lines, head)
    except ValidationError:
        _name_bad_row(source)
        raise
    return Converted(len(outcomes), says_incomplete(head))


def _check_output(results: str, output: str, *, overwrite: bool) -> None:
    if files.is_same(output, results.removesuffix(STATE_SUFFIX)):
        raise InputError(f"{output}: is where these results are kept. Choose another output.")
    if files.exists(output + STATE_SUFFIX):
        raise InputError(f"{output}: is the output of an unfinished run. Choose another output.")
    if not overwrite and files.exists(output):
        raise InputError(f"{output}: exists. Choose another output, or replace it with --overwrite.")


def _outcomes(source: RowSource) -> Iterator[Outcome]:
    for number, line in enumerate(source.lines(), 1):
        yield (read_summary(line, RowSummary) or _checked(line, f"{source.name}, row {number}")).outcome


def _name_bad_row(source: RowSource) -> None:
    for number, line in enumerate(source.lines(), 1):
        _checked(line, f"{source.name}, row {number}")


def _checked(line: bytes, place: str) -> VerificationResult:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(f"{place}: is not a whole result row") from None
    return parse(VerificationResult, row, place)
