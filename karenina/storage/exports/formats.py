"""The formats of an export, told apart by suffix."""

from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from karenina.exceptions import InputError
from karenina.storage.files import Location

Format: TypeAlias = Literal["json", "csv", "parquet"]


def check_format(location: Location) -> Format:
    """The format that the location's suffix asks for."""
    match PurePosixPath(location).suffix.lower():
        case ".json":
            return "json"
        case ".csv":
            return "csv"
        case ".parquet":
            return "parquet"
    raise InputError(f"{location}: cannot tell which format to write. End the name with .parquet, .json or .csv.")
