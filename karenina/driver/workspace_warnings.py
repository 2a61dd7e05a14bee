"""Settings under which the judges would look for results where there can be none."""

from collections.abc import Collection, Iterator

from karenina.driver.plan import Plan
from karenina.schemas.checkpoint import Entry
from karenina.schemas.config.models import DEEP_INTERFACES

_USE_THE_TRACE = 'To judge the trace instead, set "agentic_judge_context" to "trace_only".'


def workspace_warnings(plan: Plan, questions: Collection[Entry]) -> Iterator[str]:
    config, answerers = plan.setup.config, plan.setup.answerers
    if not config.agentic_parsing:
        has_file_tools = any(seat.model.interface in DEEP_INTERFACES for seat in answerers)
        if has_file_tools and any(question.workspace_path for question in questions):
            yield 'questions have a workspace_path, but agents get their workspaces only with "agentic_parsing": true'
        return
    if config.agentic_judge_context != "workspace_only" or not questions:
        return
    if config.replay_store or (plan.prior and plan.prior.kind != "rubric"):
        yield f"a reused answer has no workspace, so a row that needs a new investigation is unscored. {_USE_THE_TRACE}"
        return
    for seat in answerers:
        if not seat.model.is_agent and seat.model.interface != "manual" and config.agentic_parsing_trigger == "always":
            yield f"{seat} has no tools to write files, and the judges read only the workspace. {_USE_THE_TRACE}"
