"""What has been said in a conversation, and how much of it the next turn's answerer and judge are shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from xml.sax.saxutils import escape, quoteattr

from karenina.answering import TRANSCRIPT_FILE, Handover
from karenina.schemas.entities.question import StoredQuestion, Turn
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
from karenina.schemas.scenario.state import USER, ScenarioState, TaggedMessage, TurnRecord
from karenina.schemas.scenario.types import ScenarioEdge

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
