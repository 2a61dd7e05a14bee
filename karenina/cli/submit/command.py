"""The command that a job will run, read by the same parser that will read it on the cluster."""

from dataclasses import dataclass
from typing import Any, Self

import typer.main

from karenina.cli.app import app
from karenina.exceptions import InputError


@dataclass(frozen=True)
class Command:
    names: tuple[str, ...]
    parameters: dict[str, Any]
    """Typer's parameters, by name."""
    values: dict[str, list[str]]
    """What was typed for each of them."""
    switches: tuple[str, ...]

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        command: Any = typer.main.get_command(app)
        names: list[str] = []
        rest = list(arguments) if arguments and arguments[0] in command.commands else ["verify", *arguments]
        while choices := getattr(command, "commands", None):
            if not rest or rest[0] not in choices:
                raise InputError(f"{' '.join(names)} needs one of: {', '.join(choices)}")
            names.append(rest.pop(0))
            command = choices[names[-1]]
        # The context checks the values. Only the parser tells those that were typed from the defaults.
        context = command.make_context(" ".join(["karenina", *names]), list(rest))
        typed, _, _ = command.make_parser(context).parse_args(rest)
        parameters = {parameter.name: parameter for parameter in command.params}
        given = {name: [value] if isinstance(value, str) else value for name, value in typed.items()}
        switches = {name: value for name, value in given.items() if isinstance(value, bool)}
        values = {name: list(value) for name, value in given.items() if value and name not in switches}
        flags = [(parameters[name].opts if on else parameters[name].secondary_opts)[0] for name, on in switches.items()]
        return cls(tuple(names), parameters, values, tuple(flags))

    def label(self, name: str) -> str:
        """A parameter as --help shows it."""
        flag: str = self.parameters[name].opts[0]
        return flag if flag.startswith("-") else flag.upper()

    def words(self) -> list[str]:
        """The arguments, in a form in which no value can be taken for a flag."""
        typed = [(self.label(name), value) for name in self.parameters for value in self.values.get(name, ())]
        options = [f"{label}={value}" for label, value in typed if label.startswith("-")]
        positional = [value for label, value in typed if not label.startswith("-")]
        return [*self.names, *options, *self.switches, "--", *positional]
