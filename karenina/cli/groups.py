"""Options declared in groups, as dataclasses, so that commands share them and take few arguments."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Annotated, Any, ClassVar

import typer


@dataclass(frozen=True)
class Group:
    title: ClassVar[str]

    def given(self) -> dict[str, Any]:
        """The values that were typed, by field name."""
        return {item.name: getattr(self, item.name) for item in self._typed()}

    def flags(self, *only: str, other_than: tuple[str, ...] = ()) -> list[str]:
        """The flags that were typed: all, or only those of these fields."""
        typed = (item for item in self._typed() if item.name not in other_than)
        return [self._flag(item) for item in typed if not only or item.name in only]

    def words(self, *only: str) -> Iterator[str]:
        """The same flags, each with its value, as on a command line."""
        for name, value in self.given().items():
            if not only or name in only:
                for each in value if isinstance(value, list) else [value]:
                    yield from self.flags(name) if isinstance(each, bool) else [*self.flags(name), str(each)]

    def _typed(self) -> list[Field[Any]]:
        return [item for item in fields(self) if getattr(self, item.name) is not item.default]

    def _flag(self, item: Field[Any]) -> str:
        on, _, off = str(item.metadata["flags"][0]).partition("/")
        return off if getattr(self, item.name) is False else on


def option(flag: str, help: str, default: Any = None, *, short: str | None = None, **details: Any) -> Any:
    """None stands for "not typed", so that no default of ours can override a preset."""
    details = {"help": help, "show_default": False, **details}
    return field(default=default, metadata={"flags": [flag, short] if short else [flag], "details": details})


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of each parameter that is a Group or a dataclass of them, and hand the command those."""
    own = inspect.signature(command).parameters
    groups = {name: parameter.annotation for name, parameter in own.items() if is_dataclass(parameter.annotation)}

    def regrouped(**values: Any) -> None:
        built = {name: _taken_from(values, group) for name, group in groups.items()}
        command(**built, **values)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for group in groups.values() for parameter in _parameters(group)]
    vars(regrouped)["__signature__"] = inspect.Signature(parameters)
    regrouped.__name__, regrouped.__doc__, regrouped.__annotations__ = command.__name__, command.__doc__, {}
    return regrouped


def _taken_from(values: dict[str, Any], group: Any) -> Any:
    return group(*(_taken_from(values, f.type) if is_dataclass(f.type) else values.pop(f.name) for f in fields(group)))


def _parameters(group: Any) -> Iterator[inspect.Parameter]:
    for item in fields(group):
        if is_dataclass(item.type):
            yield from _parameters(item.type)
            continue
        details = typer.Option(*item.metadata["flags"], rich_help_panel=group.title, **item.metadata["details"])
        annotation: Any = Annotated[item.type, details]
        yield inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default, annotation=annotation)
