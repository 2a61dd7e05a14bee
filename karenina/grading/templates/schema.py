"""The JSON schema that the judge fills. It is built from types and descriptions alone, so nothing else can leak."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from karenina.grading.templates.lenient import without_constraints
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.entities.verified_field import Expectation
from karenina.schemas.plain_data import plain_data

Schema = dict[str, Any]

_NULL = {"type": "null"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def judge_schema(cls: type[BaseAnswer], names: list[str]) -> Schema:
    """The schema of the named fields, without extraction hints."""
    fields = {name: cls.model_fields[name] for name in names}
    verified = cls.__expectations__
    types, definitions = _type_schemas({name: _shown_type(field, name in verified) for name, field in fields.items()})
    return {
        "type": "object",
        "properties": {name: _property(field, types[name], name in verified) for name, field in fields.items()},
        # A VerifiedField is required but nullable: a judge that may skip keys does.
        "required": [name for name, field in fields.items() if name in verified or field.is_required()],
        "additionalProperties": False,
        **definitions,
    }


def with_hints(schema: Schema, expectations: Mapping[str, Expectation]) -> Schema:
    properties = dict(schema["properties"])
    for name, expectation in expectations.items():
        if expectation.hint and name in properties:
            description = f"{properties[name]['description']}\nExtraction hint: {expectation.hint}"
            properties[name] = properties[name] | {"description": description}
    return schema | {"properties": properties}


def allows_null(schema: Schema) -> bool:
    if "anyOf" in schema:
        return any(map(allows_null, schema["anyOf"]))
    if "enum" in schema:
        return None in schema["enum"]
    return schema.get("type") == "null" or not schema.keys() & {"type", "$ref", "oneOf"}


def _shown_type(field: FieldInfo, verified: bool) -> Any:
    # A constraint would make a server with structured output bend a wrong value into range.
    kept = without_constraints(field) if verified else field.metadata
    metadata = [item for item in kept if not isinstance(item, Expectation)]
    return Annotated[field.annotation, *metadata] if metadata else field.annotation


def _property(field: FieldInfo, schema: Schema, verified: bool) -> Schema:
    if verified and not allows_null(schema):
        schema = {"anyOf": [*schema.get("anyOf", [schema]), _NULL]}
    if "anyOf" in schema:
        schema = schema | {"anyOf": sorted(schema["anyOf"], key=lambda option: option == _NULL)}
    if field.description:
        schema = schema | {"description": field.description}
    # A VerifiedField's default stays hidden: it may be the truth, and a judge would give it in place of null.
    if not verified and field.default is not PydanticUndefined:
        schema = schema | {"default": plain_data(field.default)}
    return schema


def _type_schemas(types: dict[str, Any]) -> tuple[dict[str, Schema], Schema]:
    """Each type's schema, and the `$defs` that they share."""
    schemas = {name: schema for name, annotation in types.items() if (schema := _simple_schema(annotation))}
    if len(schemas) == len(types):
        return schemas, {}
    others = [(name, TypeAdapter(annotation)) for name, annotation in types.items() if name not in schemas]
    generated, definitions = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in others], by_alias=False
    )
    return schemas | {name: schema for (name, _), schema in generated.items()}, definitions


def _simple_schema(annotation: Any) -> Schema | None:
    """The commonest types, for which pydantic's generator would cost as much as the rest of the template."""
    if isinstance(annotation, type) and annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)} if all(type(item) is str for item in arguments) else None
    if origin not in (list, Union, UnionType):
        return None
    parts = [_simple_schema(argument) for argument in arguments]
    if not parts or not all(parts):
        return None
    return {"type": "array", "items": parts[0]} if origin is list else {"anyOf": parts}
