"""A scenario's whole way for one unit: each judge leads a conversation, and they share answers while they agree.

A conversation that is taken up again is played from its saved rows, so it goes on where it was.
"""

import asyncio
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from xml.sax.saxutils import escape, quoteattr

from karenina import failures
from karenina.answering import TRANSCRIPT_FILE, Handover, NoAnswer, TurnContext, Unit, answerer_for
from karenina.encoding import fingerprint, plain_data
from karenina.engine.messages import AnswerLine, Assignment, Output, RowLine
from karenina.grading.case import together
from karenina.grading.pipeline import Grader
from karenina.grading.row import History, crashed_row, row_line
from karenina.grading.template import USER_ERRORS, StuckError, describe_error
from karenina.models.batched import calls_within
from karenina.models.model import Model
from karenina.schemas.entities.question import Attachment, StoredQuestion, Turn
from karenina.schemas.messages import (
    Message,
    Role,
    ToolUseContent,
    blocks_as_text,
    split_reasoning,
    spoken,
    without_headers,
    without_reasoning,
)
from karenina.schemas.results.failure import Failure, Outcome
from karenina.schemas.run import Answer, given_mark
from karenina.schemas.scenario.state import USER, ScenarioExecutionResult, ScenarioState, TaggedMessage, TurnRecord
from karenina.schemas.scenario.types import END, Code, ScenarioEdge
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.verification.result_components import ConversationEnding, TurnFacts, VerificationResult

_RULE = "\n\n---\n\n"
_READ_THE_FILE = f"The conversation so far is in the file {TRANSCRIPT_FILE}, in your working folder. Read it first."


@dataclass
class Dialogue:
    """`whole` is all that was said. `history` is what the answerer still has of it, less its own system prompt."""

    whole: list[TaggedMessage] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)

    def hand_over(self, edge: ScenarioEdge | None, state: ScenarioState) -> Handover:
        """What the next answerer is given, after taking this edge. This may run the scenario's code."""
        if edge and edge.handover_callable:
            chosen = list(edge.handover_callable(list(self.whole), state))
            if not all(isinstance(message, Message) for message in chosen):
                raise TypeError("it should return a list of Messages")
            # Each model has its own system prompt, so an earlier model's is not passed on.
            prompts = [item.message for item in self.whole if item.message.role is Role.SYSTEM]
            return Handover([message for message in chosen if message not in prompts])
        match edge and edge.handover:
            case "transcript_prepend":
                return Handover(before="\n".join(self._lines()) + _RULE)
            case "transcript_append":
                return Handover(after=_RULE + "\n".join(self._lines()))
            case "transcript_materialize":
                return Handover(before=_READ_THE_FILE + _RULE, file=self._xml())
        return Handover(self.history)

    def for_judge(self, question: StoredQuestion) -> StoredQuestion:
        """A judge is shown all that was said before, whatever the answerer was."""
        said = spoken([item.message for item in self.whole])
        earlier = [Turn(role="user" if m.role is Role.USER else "assistant", content=m.text) for m in said]
        return replace(question, earlier_messages=[*earlier, *(question.earlier_messages or ())] or None)

    def add(self, turn: TurnRecord, given: Handover, own: Sequence[Message], agent: str) -> None:
        """Take in a finished turn. `own` are the messages that its question puts before itself."""
        asked, reply = turn.question_messages[-1], list(_reply_in(turn))
        self.history = [*given.history, *own, asked, *reply]
        prompts = (TaggedMessage(message, agent) for message in turn.question_messages if message.role is Role.SYSTEM)
        self.whole += [prompt for prompt in prompts if prompt not in self.whole]
        question = Message.user(asked.text.removeprefix(given.before).removesuffix(given.after))
        said = (message for message in (*own, question, *reply) if message.role is not Role.SYSTEM)
        self.whole += (TaggedMessage(message, USER if message.role is Role.USER else agent) for message in said)

    def _blocks(self) -> Iterator[tuple[str, str, str, str]]:
        for item in self.whole:
            yield from ((item.agent_id, item.message.role, *block) for block in blocks_as_text(item.message))

    def _lines(self) -> Iterator[str]:
        for agent, role, kind, text in self._blocks():
            yield f"[{USER if agent == USER else f'{agent}:{role}:{kind}'}] {text}"

    def _xml(self) -> str:
        turns = (
            f"<turn agent={quoteattr(agent)} role={quoteattr(role)} type={quoteattr(kind)}>{escape(text)}</turn>"
            for agent, role, kind, text in self._blocks()
        )
        return "\n".join(["<conversation>", *turns, "</conversation>\n"])


def _reply_in(turn: TurnRecord) -> Iterator[Message]:
    """What the answerer said and did, without its reasoning. A recorded answer may be only a text."""
    if not (messages := [m for m in turn.trace_messages if m.role not in (Role.SYSTEM, Role.USER)]):
        yield Message.assistant(without_headers(without_reasoning(turn.raw_response)))
    for message in messages:
        is_said = message.role is Role.ASSISTANT
        yield (
            Message.assistant(split_reasoning(message.text)[0], message.blocks(ToolUseContent)) if is_said else message
        )


T = TypeVar("T")


async def run_conversations(
    setup: Setup, models: Sequence[Model], grader: Grader, assignment: Assignment, out: Output
) -> None:
    answers = _Answers(models, assignment, out)
    await together(_Conversation(setup, assignment, judge, out).hold(grader, answers) for judge in assignment.triples)


def crashed_conversations(setup: Setup, assignment: Assignment) -> Iterator[RowLine]:
    """End each in an error at the turn that it had come to. This runs none of the scenario's code."""
    return (_Conversation(setup, assignment, judge, None).crashed() for judge in assignment.triples)


class _Answers:
    """A unit's answers, each under the mark of what was asked. None is bought twice, whichever judge comes to it."""

    def __init__(self, models: Sequence[Model], assignment: Assignment, out: Output) -> None:
        self._models, self._assignment, self._out = models, assignment, out
        self._saved = {answer.turn: answer for answer in map(Answer.from_line, assignment.turn_answers)}
        self._asked: dict[str, asyncio.Task[Answer | NoAnswer]] = {}

    def saved(self, unit: Unit, path: list[str]) -> tuple[str, Answer | None]:
        """The mark of a turn's answer, and the answer if it is at hand."""
        for visit in (path.count(path[-1]) - 1, None):
            if given := self._saved.get(mark := given_mark(path[-1], visit)):
                return mark, given
        return (mark := unit.request_mark()), self._saved.get(mark)

    async def buy(self, unit: Unit, mark: str) -> Answer | NoAnswer:
        if mark not in self._asked:
            self._asked[mark] = asyncio.create_task(self._ask(unit, mark))
        return await self._asked[mark]

    async def _ask(self, unit: Unit, mark: str) -> Answer | NoAnswer:
        answerer = unit.answerer
        if isinstance(answer := await answerer_for(answerer).answer(unit, self._models[answerer.number]), Answer):
            answer = replace(answer, turn=mark, by=answerer.identity.label if answerer.is_of_node else None)
            line = AnswerLine(self._assignment.unit, answer.digest, answer.to_line(unit.key), mark)
            await self._out.save_answer(self._assignment, line)
        return answer


class _Conversation:
    """One triple: a scenario, an answerer, a judge and a replicate."""

    def __init__(self, setup: Setup, assignment: Assignment, judge: int, out: Output | None) -> None:
        script = assignment.question.unpack().script
        assert script
        self._setup, self._assignment, self._script, self._out = setup, assignment, script, out
        self._triple = assignment.triples[judge]
        self._answerer, self._judge = setup.answerers[assignment.position.answerer], setup.judges[judge]
        self._saved = list(map(VerificationResult.model_validate_json, (assignment.turn_rows or {})[judge]))
        self._last_try = History.from_lines(*assignment.history.get(judge, ())).last_try
        self._rows: list[VerificationResult] = []
        self._state, self._dialogue = ScenarioState(), Dialogue()
        self._files: dict[Attachment, None] = {}
        self._warnings: list[str] = []

    async def hold(self, grader: Grader, answers: _Answers) -> None:
        """Take turns until the conversation ends, or a turn is left pending."""
        assert self._out
        self._user_code = grader.user_code
        for row in self._saved:
            await self._take_in(row, await self._handover())
        while not (self._last and self._last.ending):
            self._warnings.clear()
            given = await self._handover()
            row, asked, answer = await self._turn(grader, answers, given)
            facts = self._facts(row, asked, answer)
            if row.outcome is not Outcome.PENDING:
                await self._take_in(row, given)
                await self._go_on(row, facts, has_answer=bool(answer))
                row.metadata.warnings += self._warnings
            self._out.save_row(row_line(self._setup, self._triple, answer.digest if answer else 0, row))
            if row.outcome is Outcome.PENDING:
                return

    def crashed(self) -> RowLine:
        self._rows = self._saved
        row = crashed_row(self._unit(Handover()), self._model(self._script.judges, self._judge), None)
        self._facts(row, "", None).ending = ConversationEnding(status="error")
        return row_line(self._setup, self._triple, 0, row)

    @property
    def _last(self) -> TurnFacts | None:
        return self._rows[-1].turn if self._rows else None

    @property
    def _node(self) -> str:
        """That of the turn to come."""
        return self._script.target(self._last.edge if self._last else None)

    def _model(self, of_nodes: dict[str, int], usual: RunModel) -> RunModel:
        return self._setup.models[of_nodes.get(self._node, usual.number)]

    async def _handover(self) -> Handover | Failure:
        edge = self._script.scenario.edges[self._last.edge] if self._last and self._last.edge is not None else None
        try:
            return await self._user_code.run(self._dialogue.hand_over, edge, self._state)
        except (*USER_ERRORS, StuckError) as error:
            return failures.unexpected(failures.ANSWERING, f"the handover failed: {describe_error(error)}")

    def _unit(self, given: Handover) -> Unit:
        script, assignment = self._script, self._assignment
        question, node = script.questions[self._node], script.scenario.nodes[self._node]
        # A call takes files only with its last message, so a turn is also sent those of the turns before it.
        self._files |= dict.fromkeys(question.files)
        context = TurnContext(
            script.scenario.name,
            [*(row.metadata.scenario_node or "" for row in self._rows), self._node],
            self._model(script.answerers, self._answerer),
            replace(given, history=[*given.history, *map(Message.from_dict, question.earlier_messages or ())]),
            {"node_results": dict(self._state.node_results)},
            [(item.server, item.tool) for item in node.tool_filter.remove] if node.tool_filter else (),
        )
        return Unit(
            self._setup,
            replace(self._dialogue.for_judge(question), files=tuple(self._files)),
            assignment.position,
            read_file=self._out.read_input if self._out else None,
            is_second_try=failures.is_doubted(self._last_try, self._setup),
            turn=context,
        )

    async def _turn(
        self, grader: Grader, answers: _Answers, given: Handover | Failure
    ) -> tuple[VerificationResult, str, Answer | None]:
        """The next turn's row, the mark of its answer, and the answer if there is one."""
        unit = self._unit(Handover() if isinstance(given, Failure) else given)
        assert unit.turn
        # The template comes first, so that a broken one buys no answer.
        template = given if isinstance(given, Failure) else await grader.template_of(unit.question)
        answer: Answer | NoAnswer | None
        asked, answer = ("", None) if isinstance(template, Failure) else answers.saved(unit, unit.turn.path)
        last_try, self._last_try, judge = self._last_try, None, self._model(self._script.judges, self._judge)
        with calls_within(fingerprint(unit.turn.path)):
            if asked and answer is None and not failures.awaits_confirmation(last_try, self._setup):
                answer = await answers.buy(unit, asked)
            known = (
                answer.readings.get(judge.identity.canonical_key)
                if isinstance(answer, Answer) and answer.readings
                else None
            )
            row = await grader.grade(unit, answer, template, judge, History(last_try=last_try, known=known))
        return row, asked, answer if isinstance(answer, Answer) else None

    def _facts(self, row: VerificationResult, asked: str, answer: Answer | None) -> TurnFacts:
        """Make the row part of this conversation. Its mark tells it from the same turn as another lane took it."""
        follows, models = self._last.mark if self._last else "", (self._answerer.identity, self._judge.identity)
        found = [
            row.template and row.template.parsed_llm_response,
            row.outcome,
            row.rubric and row.rubric.get_all_trait_scores(),
        ]
        row.fingerprints = self._setup.fingerprints(self._assignment.question.fingerprint, self._answerer, self._judge)
        row.turn = TurnFacts(
            asked=asked,
            follows=follows,
            mark=fingerprint([follows, self._node, answer and answer.digest, plain_data(found)]),
            run_models=None if models == (row.metadata.answering, row.metadata.parsing) else models,
        )
        return row.turn

    async def _take_in(self, row: VerificationResult, given: Handover | Failure) -> None:
        scenario, state, name = self._script.scenario, self._state, self._node
        node, question = scenario.nodes[name], self._script.questions[name]
        identity = node.agent_identity or scenario.nodes[scenario.entry_node].agent_identity
        agent = identity or self._model(self._script.answerers, self._answerer).config.id
        self._files |= dict.fromkeys(question.files)
        self._rows.append(row)
        state.record(row)
        own = list(map(Message.from_dict, question.earlier_messages or ()))
        self._dialogue.add(state.history[-1], Handover() if isinstance(given, Failure) else given, own, agent)
        if node.state_update:
            what = f'the state_update of "{name}" was undone'
            state.accumulated = await self._or_else(state.accumulated, what, _updated, node.state_update, state)

    async def _go_on(self, row: VerificationResult, facts: TurnFacts, *, has_answer: bool) -> None:
        """Note in the turn's facts which edge is taken, or how the conversation ends."""
        scenario, status = self._script.scenario, "completed"
        if row.outcome is Outcome.UNSCORED and (scenario.reads_verdicts or not has_answer):
            status = "error"
        else:
            for number in scenario.exits(self._state.current_node):
                what = (
                    f'the condition from "{(edge := scenario.edges[number]).source}" to "{edge.target}" counts as false'
                )
                if await self._or_else(False, what, edge.is_open, self._state):
                    status = "completed" if edge.target == END else "limit_reached"
                    if edge.target != END and self._state.turn < self._script.turn_limit:
                        facts.edge = number
                        return
                    break
        facts.ending = ConversationEnding(status=status, accumulated=plain_data(self._state.accumulated))
        run = replace(ScenarioExecutionResult.of(self._rows), final_state=self._state)
        for criterion in scenario.outcome_criteria:
            what = f'the outcome "{criterion.name}" counts as false'
            facts.ending.outcomes[criterion.name] = await self._or_else(False, what, _figure, criterion.value, run)

    async def _or_else(self, otherwise: T, what: str, step: Callable[..., T], *arguments: Any) -> T:
        """What the scenario's code gives. If it raises, the row says `what` came of that."""
        try:
            return await self._user_code.run(step, *arguments)
        except (*USER_ERRORS, StuckError) as error:
            self._warnings.append(f"{what}, as it raised {describe_error(error)}")
            return otherwise


def _updated(update: Code, state: ScenarioState) -> dict[str, Any]:
    accumulated = update(*copy.deepcopy((state.accumulated, state.parsed)))
    if not isinstance(accumulated, dict):
        raise TypeError(f"it should return a dict, not {accumulated!r:.40}")
    return accumulated


def _figure(evaluate: Callable[[ScenarioExecutionResult], Any], run: ScenarioExecutionResult) -> bool | int | float:
    value = plain_data(evaluate(run))
    if not (isinstance(value, int | float) and math.isfinite(value)):
        raise TypeError(f"it should give a bool or a number, not {value!r:.40}")
    return value
