"""Running independent calls at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar, cast

T = TypeVar("T")


async def together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """The steps' results, in order. If one fails, the others still finish, since they are being paid for."""
    steps = list(steps)
    if len(steps) == 1:  # The usual case, which needs no task.
        return [await steps[0]]
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast("list[T]", results)
