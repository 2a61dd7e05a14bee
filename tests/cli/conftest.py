import io
import logging
import shlex
import sys

import pytest

from karenina.cli.app import main


@pytest.fixture
def typed(monkeypatch, capsys):
    """Run a command line in this process, from its entry point, and check its exit code. Returns what it printed."""
    logger = logging.getLogger("karenina")
    level = logger.level

    def run(line, *, code=0, entries=""):
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(sys, "argv", ["karenina", *shlex.split(line)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(entries))
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        assert (ending.value.code or 0) == code, printed
        return printed

    yield run
    logger.setLevel(level)
