"""bare_loop.py URL ROWS: a row's two calls with nothing checked or saved, which no runner can beat. Prints rows/s."""

import asyncio
import sys
import time

import aiohttp

URL, ROWS = f"{sys.argv[1]}/v1/chat/completions", int(sys.argv[2])


async def ask(session, model, text):
    async with session.post(URL, json={"model": model, "messages": [{"role": "user", "content": text}]}) as reply:
        return (await reply.json())["choices"][0]["message"]["content"]


async def work(session, numbers):
    for number in numbers:
        await ask(session, "judge", await ask(session, "adder", f"What is {number} plus 1?"))


async def main():
    numbers, started = iter(range(ROWS)), time.perf_counter()
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session, numbers) for _ in range(64)))
    print(ROWS / (time.perf_counter() - started))


asyncio.run(main())
