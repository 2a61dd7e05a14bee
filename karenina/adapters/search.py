"""Searching the web for a quote: by Tavily, by the user's function, or by a LangChain tool."""

import asyncio
import inspect
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from karenina.exceptions import InputError
from karenina.extras import install_hint
from karenina.schemas.config.masking import MASK

KEY_VARIABLE = "TAVILY_API_KEY"
URL_VARIABLE = "TAVILY_BASE_URL"

_MOST_RESULTS = 3
_LONGEST_RESULT = 1500
_LONGEST_TAVILY_QUERY = 400
_LONGEST_ERROR = 200
_NO_KEY = f"searching with Tavily needs a key. Set {KEY_VARIABLE}, or turn search off."


class SearchError(Exception):
    """A search failed. The message holds no key."""


def check_search(tool: object, *, need_key: bool) -> None:
    """Raise InputError if `tool` could never search."""
    if callable(tool) or hasattr(tool, "ainvoke"):
        return
    if not (isinstance(tool, str) and tool.lower() == "tavily"):
        found = f'"{tool}"' if isinstance(tool, str) else f"of type {type(tool).__name__}"
        raise InputError(
            f'the search tool {found} is unknown. Use "tavily" or, from Python, a function or a LangChain tool. '
            "A preset or a saved run holds only a function's name, so pass the function again."
        )
    if find_spec("tavily") is None:
        raise InputError(f"searching with Tavily needs its client. {install_hint('search')}")
    if need_key and not os.environ.get(KEY_VARIABLE, "").strip():
        raise InputError(_NO_KEY)


async def search(tool: object, query: str, *, key: str | None, seconds: float) -> str:
    """The first few results, as text. `key` is Tavily's, if not the environment's. Raises SearchError."""
    key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
    try:
        async with asyncio.timeout(seconds):
            return _as_text(await _call(tool, query, key, seconds))
    except Exception as error:  # noqa: BLE001 - the user's tool may raise anything
        message = " ".join((str(error).replace(key, MASK) if key else str(error)).split())
        raise SearchError(f"{type(error).__name__}: {message[:_LONGEST_ERROR]}".removesuffix(": ")) from None


async def _call(tool: Any, query: str, key: str, seconds: float) -> object:
    if isinstance(tool, str):
        check_search(tool, need_key=not key)
        # Importing the client and loading its certificates would both hold up the event loop.
        async with await asyncio.to_thread(_tavily_client, key) as client:
            return await client.search(query[:_LONGEST_TAVILY_QUERY], max_results=_MOST_RESULTS, timeout=seconds)
    if hasattr(tool, "ainvoke"):
        return await tool.ainvoke(query)
    found = await asyncio.to_thread(tool, query)
    return await found if inspect.isawaitable(found) else found


def _tavily_client(key: str) -> Any:
    from tavily import AsyncTavilyClient  # type: ignore[import-untyped]

    return AsyncTavilyClient(api_key=key, api_base_url=os.environ.get(URL_VARIABLE))


def _as_text(found: object) -> str:
    if isinstance(found, str):
        with suppress(ValueError):
            found = parsed if isinstance(parsed := json.loads(found), list | dict) else found
    if isinstance(found, str):
        return found[: _MOST_RESULTS * _LONGEST_RESULT]
    results = found.get("results") if isinstance(found, Mapping) else found
    if not isinstance(results, list | tuple):
        raise TypeError(f"the tool gave a {type(found).__name__}, not a list of results with title, content and url")
    return "\n\n".join(map(_result, results[:_MOST_RESULTS])) or "No results."


def _result(item: object) -> str:
    names = ("title", "url", "content")
    parts = [item.get(name) if isinstance(item, Mapping) else getattr(item, name, None) for name in names]
    text = item if isinstance(item, str) else "\n".join(str(part) for part in parts if part)
    return (text or str(item))[:_LONGEST_RESULT]
