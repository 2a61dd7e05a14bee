"""Planning scenarios: the form in which lanes get them, what would keep one from running, and the calls ahead."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from karenina.encoding import fingerprint
from karenina.interfaces import CANNOT_JUDGE, DEEP_INTERFACES, RECORDED
from karenina.run.job import with_function
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.answer import is_placeholder
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion, question_id
from karenina.schemas.scenario.definition import OWN_TURN_LIMIT, ScenarioDefinition, Script
from karenina.schemas.scenario.types import END, ScenarioEdge, ScenarioNode
from karenina.schemas.setup import RunModel, Setup, question_fingerprint, server_of
from karenina.schemas.validation import some_of
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.scenarios import as_data

_INHERITED = ("request_timeout", "retry_policy", "agent_timeout")
_KEYS = ("endpoint_api_key", "anthropic_api_key", "endpoint_api_key_env")


def question_of(node: ScenarioNode) -> StoredQuestion:
    """A node without a template is not graded, so it has no right answer either."""
    question, template = node.question, node.question.answer_template or ""
    entry = StoredQuestion.of(question, question_id(question.question), template)
    return entry if template.strip() and not is_placeholder(template) else replace(entry, template="", raw_answer="")


def scoring_rubrics(
    config: VerificationConfig, checkpoint: BenchmarkData, turns: Sequence[StoredQuestion]
) -> VerificationConfig:
    """A scenario's rubrics are scored unless a mode was chosen, since its edges and outcomes may read them."""
    own = (rubric for turn in turns for rubric in (turn.rubric, turn.dynamic_rubric))
    has_rubrics = any([checkpoint.global_rubric, checkpoint.global_dynamic_rubric, *own])
    if not has_rubrics or (
        "evaluation_mode" in config.model_fields_set and config.evaluation_mode != "template_and_rubric"
    ):
        return config
    mode = "rubric_only" if all(turn.is_open_ended for turn in turns) else "template_and_rubric"
    return config.model_copy(update={"evaluation_mode": mode})


def _overrides(node: ScenarioNode, config: VerificationConfig) -> Iterator[tuple[str, ModelConfig]]:
    """Each model that the node names, by role. It is reached as the run's are, unless it says otherwise."""
    if not (named := node.model_override):
        return
    for role, model, usual in (
        ("answerer", named.answering_model, config.answering_models),
        ("judge", named.parsing_model, config.parsing_models),
    ):
        if model is None:
            continue
        inherited = {name: getattr(usual[0], name) for name in _INHERITED if getattr(model, name) is None}
        peers = (
            other for other in (*usual, *config.answering_models, *config.parsing_models) if _shares_key(model, other)
        )
        if not any(getattr(model, name) for name in _KEYS) and (peer := next(peers, None)):
            inherited |= {name: getattr(peer, name) for name in _KEYS}
        yield role, with_function(model.model_copy(update=inherited))


def _shares_key(model: ModelConfig, other: ModelConfig) -> bool:
    return other.interface not in CANNOT_JUDGE and server_of(model) == server_of(other)


def node_configs(
    scenarios: Sequence[ScenarioDefinition], config: VerificationConfig
) -> tuple[tuple[str, ModelConfig], ...]:
    found: list[tuple[str, ModelConfig]] = []
    for named in (named for each in scenarios for node in each.nodes.values() for named in _overrides(node, config)):
        found += [named] * (named not in found)
    return tuple(found)


def with_script(scenario: ScenarioDefinition, turns: Iterator[StoredQuestion], setup: Setup) -> StoredQuestion:
    """The scenario as one question of a plan. It takes its nodes' questions from `turns`."""
    config, questions = setup.config, {name: next(turns) for name in scenario.nodes}
    models: dict[str, dict[str, RunModel]] = {"answerer": {}, "judge": {}}
    for name, node in scenario.nodes.items():
        for named in _overrides(node, config):
            models[named[0]][name] = setup.node_models[setup.node_configs.index(named)]
    own = scenario.metadata.get(OWN_TURN_LIMIT)
    limit = own if isinstance(own, int) and own > 0 else config.scenario_turn_limit
    parts = [
        [scenario.entry_node, limit, [code.fingerprint() for _, code, _ in scenario.functions()]],
        [
            [name, node.agent_identity, node.tool_filter and node.tool_filter.model_dump()]
            for name, node in scenario.nodes.items()
        ],
        [question_fingerprint(question, config) for question in questions.values()],
        [[name, model.key, model.fingerprint] for own in models.values() for name, model in own.items()],
        [
            [edge.source, edge.target, edge.handover, as_data(edge.checks), edge.is_conditional]
            for edge in scenario.edges
        ],
        [[criterion.name, as_data(criterion.check)] for criterion in scenario.outcome_criteria],
    ]
    nodes = {name: node.model_copy(update={"model_override": None}) for name, node in scenario.nodes.items()}
    answerers, judges = ({name: model.number for name, model in own.items()} for own in models.values())
    script = Script(
        scenario.model_copy(update={"nodes": nodes}), questions, answerers, judges, limit, fingerprint(parts)
    )
    return StoredQuestion(
        id=scenario.name, text=questions[scenario.entry_node].text, raw_answer="", template="", script=script
    )


def script_problems(setup: Setup, scripts: Collection[Script]) -> Iterator[str]:
    config = setup.config
    if config.stops_early:
        yield "conversations cannot stop early. Leave out --stop-when-decided and --stop-at-margin."
    if config.agentic_parsing:
        yield 'conversations have no workspaces for a judge to look through. Turn off "agentic_parsing".'
    for model in setup.node_models:
        if model.config.interface in (CANNOT_JUDGE if model.role.endswith("judge") else RECORDED):
            yield f'{model} cannot have the interface "{model.config.interface}"'
    for script in scripts:
        yield from (f'scenario "{script.scenario.name}": {problem}' for problem in _problems(setup, script))


def _problems(setup: Setup, script: Script) -> Iterator[str]:
    def answerers(node: str) -> list[RunModel]:
        own = [setup.models[script.answerers[node]]] if node in script.answerers else setup.answerers
        return [model for model in own if model.config.interface not in RECORDED]

    for edge in script.scenario.edges:
        yield from (f'a condition from "{edge.source}" {problem}' for problem in _unscored_traits(setup, script, edge))
        if setup.config.evaluation_mode == "rubric_only" and any(".rubric." not in c.field for c in edge.checks):
            yield from _reading_verdicts(edge.source, [check.field for check in edge.checks])
        if edge.handover == "transcript_materialize" and edge.target != END:
            for model in (m for m in answerers(edge.target) if m.config.interface not in DEEP_INTERFACES):
                yield f'{model} has no tools to read a transcript\'s file at "{edge.target}". Use transcript_prepend.'
    for name, node in script.scenario.nodes.items():
        servers = {server for model in answerers(name) for server in model.config.mcp_urls_dict or ()}
        if servers and node.tool_filter and (unknown := {item.server for item in node.tool_filter.remove} - servers):
            yield f'the tool_filter of "{name}" names the server {some_of(unknown)}, not {some_of(servers)}'


def _unscored_traits(setup: Setup, script: Script, edge: ScenarioEdge) -> Iterator[str]:
    for node, _, path in (check.field.partition(".rubric.") for check in edge.checks if ".rubric." in check.field):
        question = script.questions.get(node.removeprefix("node_results."))
        own = (question.rubric, question.dynamic_rubric) if question else ()
        rubrics = filter(None, (setup.global_rubric, setup.global_dynamic_rubric, *own))
        if not setup.config.rubric_enabled:
            yield "reads a rubric, and this run scores none"
        elif not any(f"{path}.".startswith(f"{trait.name}.") for rubric in rubrics for trait in rubric.traits):
            yield f'reads the trait "{path}", which that node is not scored on'


def _reading_verdicts(node: str, paths: list[str]) -> Iterator[str]:
    if any({"verify_result", "parsed"} & {*path.split(".")} for path in paths):
        yield f'a condition from "{node}" reads a verdict, and the evaluation mode "rubric_only" gives none'


def script_warnings(scripts: Collection[Script]) -> Iterator[str]:
    if ungraded := [
        f"{script.scenario.name}/{name}"
        for script in scripts
        for name, node in script.scenario.nodes.items()
        if node.question.raw_answer and not script.questions[name].template
    ]:
        yield f"these turns have an answer but no template, so they are not graded: {some_of(ungraded)}"


def paths_ahead(script: Script, node: str, turns: int) -> tuple[list[str], list[str]]:
    """The shortest and the longest way that a conversation may yet take from a node, after so many turns."""
    scenario, ways, ended = script.scenario, {node: [node]}, list[list[str]]()
    for turn in range(turns + 1, script.turn_limit + 1):
        onward: dict[str, list[str]] = {}
        for last, way in ways.items():
            targets = [script.target(edge) for edge in scenario.exits(last)]
            ended += [way] * (not targets or END in targets or turn == script.turn_limit)
            onward |= {target: [*way, target] for target in targets if target != END}
        if not (ways := onward):
            break
    return ended[0], ended[-1]
