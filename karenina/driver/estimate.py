"""Guessing what a backlog will cost, without a call."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from karenina.driver.backlog import Backlog
from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.driver.tally import Spend
from karenina.grading.subject import Subject
from karenina.schemas.run.manifest import Place
from karenina.schemas.run.setup import Seat
from karenina.schemas.text import rough_tokens

ANSWER_TOKENS = 500
JUDGE_PROMPT_TOKENS = 200
JUDGE_REPLY_TOKENS = 60
_SAMPLE = 500


@dataclass(frozen=True)
class Estimate:
    """`is_measured` says that the tokens are the averages of this run's own calls so far."""

    seat: Seat
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    is_measured: bool


def estimate(plan: Plan, record: Record, backlog: Backlog, calls: Counter[int]) -> list[Estimate]:
    return [_of_seat(plan, record, backlog, plan.setup.seats[seat], calls[seat]) for seat in sorted(+calls)]


def _of_seat(plan: Plan, record: Record, backlog: Backlog, seat: Seat, calls: int) -> Estimate:
    # A trait's own model has no spend apart from its judge's.
    spend = Spend() if seat in plan.setup.stand_ins else record.tally.spend[seat.number]
    price = plan.setup.prices.get(seat.number)
    if counted := spend.calls - spend.unknown:
        given, written = spend.input_tokens / counted, spend.output_tokens / counted
    else:
        given, written = _assumed(plan, backlog, seat)
    dollars = calls * price.of(given, written) if price else None
    return Estimate(seat, calls, round(calls * given), round(calls * written), dollars, bool(counted))


def _assumed(plan: Plan, backlog: Backlog, seat: Seat) -> tuple[float, float]:
    sample = list(backlog.questions.items())[:: len(backlog.questions) // _SAMPLE + 1]
    if seat.role != "answerer":
        question = fmean(rough_tokens(entry.text) for _, entry in sample)
        return JUDGE_PROMPT_TOKENS + question + ANSWER_TOKENS, JUDGE_REPLY_TOKENS
    prompts = (Subject(plan.setup, entry, Place(index, seat.number, None)).prompt for index, entry in sample)
    given = fmean(sum(rough_tokens(message.text) for message in prompt) for prompt in prompts)
    return given, min(ANSWER_TOKENS, seat.model.max_tokens)
