"""Options declared in groups, as dataclasses, so that commands share them and take few arguments."""

import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from typing import Annotated, Any, ClassVar

import typer


@dataclass(frozen=True)
class Group:
    title: ClassVar[str]

    def given(self) -> dict[str, Any]:
        """The options that were typed, by field name."""
        return {item.name: getattr(self, item.name) for item in self._typed()}

    def flags(self, *, other_than: tuple[str, ...] = ()) -> list[str]:
        return [item.metadata["flag"].partition("/")[0] for item in self._typed() if item.name not in other_than]

    def _typed(self) -> list[Field[Any]]:
        return [item for item in fields(self) if getattr(self, item.name) is not item.default]


def option(flag: str, help: str, default: Any = None, **details: Any) -> Any:
    """None stands for "not typed", so that no default of ours can override a preset."""
    return field(default=default, metadata={"flag": flag, "details": {"help": help, "show_default": False, **details}})


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of each Group parameter, and hand the command the groups."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if Group in getattr(p.annotation, "__mro__", ())}

    def regrouped(**values: Any) -> None:
        built = {name: group(*(values.pop(item.name) for item in fields(group))) for name, group in groups.items()}
        command(**built, **values)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [_parameter(item, group.title) for group in groups.values() for item in fields(group)]
    vars(regrouped)["__signature__"] = inspect.Signature(parameters)
    regrouped.__name__, regrouped.__doc__, regrouped.__annotations__ = command.__name__, command.__doc__, {}
    return regrouped


def _parameter(item: Field[Any], title: str) -> inspect.Parameter:
    details = typer.Option(item.metadata["flag"], rich_help_panel=title, **item.metadata["details"])
    annotation: Any = Annotated[item.type, details]
    return inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default, annotation=annotation)
