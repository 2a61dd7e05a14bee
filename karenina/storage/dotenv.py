"""The `.env` file, whose variables rank below the real ones."""

import dotenv

from karenina.exceptions import InputError
from karenina.storage.files import explained


def load_dotenv(path: str) -> None:
    try:
        with explained(path, "read"):
            dotenv.load_dotenv(path, override=False, encoding="utf-8-sig")
    except ValueError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
