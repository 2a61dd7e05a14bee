"""Making the failure of a row, in the categories and stage names of biocypher/karenina."""

from karenina.models.types import CallError
from karenina.schemas.results.failure import ANSWERING_STAGE, GAVE_UP_STAGE, Failure, FailureCategory
from karenina.schemas.setup import Setup
from karenina.schemas.verification.result_components import VerificationResult

ANSWERING = ANSWERING_STAGE
PARSING = "ParseTemplate"
VERIFYING = "VerifyTemplate"
SCORING = "RubricEvaluation"
INVESTIGATING = "AgenticRubricEvaluation"
_LONGEST_TRACEBACK = 6000
_UNANSWERED = {
    "empty": "the answer is empty",
    "spent_tokens": "the model spent its max_tokens before it gave a right answer",
    "refusal": "the model refused to answer",
    "timeout": "the model used up reply_timeout before it gave a right answer",
}


class GradingError(Exception):
    """Ends the grading of one row."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def wrong(reason: str = "the answer is wrong") -> Failure:
    return Failure(category=FailureCategory.CONTENT, stage="verify_template", reason=reason)


def unanswered(cause: str) -> Failure:
    """The failure of a model that gave no answer. That is its own doing, so it counts against it."""
    return wrong(_UNANSWERED[cause]).model_copy(update={"details": {"cause": cause}})


def guard(category: FailureCategory, reason: str) -> Failure:
    """The failure from a check that fails the answer, whatever its template says."""
    is_check = category in (FailureCategory.ABSTENTION, FailureCategory.SUFFICIENCY)
    stage = f"{category}_check" if is_check else f"{category.title().replace('_', '')}AutoFail"
    return Failure(category=category, stage=stage, reason=reason)


def gave_up(message: str, *, pending: bool) -> Failure:
    """The failure of an agent whose retries are spent. Unless it is `pending`, no other answer can be bought."""
    details = {"error_message": message, "pending": pending}
    return Failure(category=FailureCategory.CONNECTION, stage=GAVE_UP_STAGE, reason=message, details=details)


def out_of_time(*, deferred: bool = False) -> Failure:
    """The failure of an agent that ran out of time. That is no outage, so it is final unless `deferred`."""
    message = "the agent ran out of time before it answered. Its limit is agent_timeout."
    details = {"error_message": message, "pending": deferred, "deferred": deferred}
    return Failure(category=FailureCategory.TIMEOUT, stage=ANSWERING, reason=message, details=details)


def left_unscored(*, timed_out: bool) -> Failure:
    """The failure of a partial answer that may not be scored, and cannot be bought again."""
    message = "the answer was cut off, and allow_partial_trace_scoring is off"
    failure = unexpected(ANSWERING, message)
    return failure.model_copy(update={"category": FailureCategory.TIMEOUT}) if timed_out else failure


def deferred(failure: Failure) -> Failure:
    """The failure, left for the next resume: trying again at once would most likely pay for the same result."""
    return failure.model_copy(update={"details": (failure.details or {}) | {"pending": True, "deferred": True}})


def no_workspace(stage: str, error: OSError) -> Failure:
    """The failure of a workspace that could not be copied. The node's disk is at fault, so another try may work."""
    return unexpected(stage, f"the workspace could not be copied: {error}", pending=True)


def no_attachment(error: OSError) -> Failure:
    # Ray puts its own traceback before the message.
    return deferred(unexpected(ANSWERING, f"a file of the question cannot be sent: {str(error).splitlines()[-1]}"))


def invalid_template(message: str) -> Failure:
    return _error(FailureCategory.TEMPLATE_VALIDATION, "validate_template", message)


def unparsed(message: str) -> Failure:
    return _error(FailureCategory.PARSING, "parse_template", message)


def unexpected(stage: str, message: str, *, pending: bool = False) -> Failure:
    """A failure that is not the answerer's. `pending` says that another try could end differently."""
    details = {"error_message": message, "pending": pending}
    return Failure(category=FailureCategory.UNEXPECTED_ERROR, stage=stage, reason=message, details=details)


def call_failure(error: CallError, stage: str, setup: Setup | None = None) -> Failure:
    """The failure of a call that gave no reply. With a `setup`, a refusal for no known cause is not yet final."""
    if error.transient:
        failure = _error(FailureCategory(error.kind), stage, error.message)
        if error.traceback:
            details = (failure.details or {}) | {"traceback": error.traceback[-_LONGEST_TRACEBACK:]}
            failure = failure.model_copy(update={"details": details})
        # It has been paid for several times already, and a new round of tries would be too. So may a function's bug.
        is_a_bug = error.traceback is not None and error.kind == "server_error"
        return deferred(failure) if error.was_billed or is_a_bug else failure
    if error.kind == "stopped":
        return unexpected(stage, error.message, pending=True)
    failure = unparsed(error.message) if stage == PARSING else unexpected(stage, error.message)
    return doubted(failure, setup) if setup and error.cause == "unknown" else failure


def _error(category: FailureCategory, stage: str, message: str) -> Failure:
    return Failure(category=category, stage=stage, reason=message, details={"error_message": message})


# Failures that may be one question's, or the first of a series that is the set-up's. Such a row is left pending and
# goes to the back of the queue. If its model is still running when it comes round again, it is tried once more if that
# is free, and then its failure is taken for its own.
_DOUBTED = "doubted_in"


def doubted(failure: Failure, setup: Setup) -> Failure:
    return failure.model_copy(update={"details": (failure.details or {}) | {"pending": True, _DOUBTED: setup.sitting}})


def is_doubted(row: VerificationResult | None, setup: Setup) -> bool:
    """Whether the row was left in doubt in this sitting. A resume asks again, since the set-up may be mended."""
    failure = row.metadata.failure if row else None
    return bool(failure and failure.details and failure.details.get(_DOUBTED) == setup.sitting)


def awaits_confirmation(row: VerificationResult | None, setup: Setup) -> bool:
    """Whether the row is in doubt, and another try would be paid for."""
    return bool(row and (row.bought or row.lost)) and is_doubted(row, setup)


def confirmed(failure: Failure) -> Failure:
    """A failure that was in doubt, as a final one."""
    details = {name: value for name, value in (failure.details or {}).items() if name != _DOUBTED}
    return failure.model_copy(update={"details": details | {"pending": False}})
