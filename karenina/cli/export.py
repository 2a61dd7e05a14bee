"""`karenina export`."""

from karenina.analysis.conversion import convert
from karenina.cli.terminal import say, warn
from karenina.display import counted


def export(results: str, output: str, *, overwrite: bool) -> None:
    done = convert(results, output, overwrite=overwrite)
    if done.is_incomplete:
        warn(f"{results} is of an unfinished run, so {output} is marked incomplete")
    say(f"Saved {counted(done.rows, 'result')} to {output}.")
