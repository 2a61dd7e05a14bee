"""A program written against a release keeps working in every later one."""

import inspect
import subprocess
import sys

import pytest

from tests.released.surface import MODULES, SNAPSHOT, exported, lines


def test_the_public_api_is_as_recorded():
    recorded, found = dict.fromkeys(SNAPSHOT.read_text(encoding="utf-8").splitlines()), dict.fromkeys(lines())
    differences = [
        *(f"lost or changed:  {line}" for line in recorded if line not in found),
        *(f"not yet recorded: {line}" for line in found if line not in recorded),
    ]
    if differences:
        advice = "What was released must keep working. To record an addition: python -m tests.released"
        pytest.fail("\n".join([*differences, advice]), pytrace=False)


def test_each_public_class_and_function_has_a_docstring():
    def is_documented(value):
        # A dataclass that has none is given its signature.
        return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")

    described = {path: value for path, value in exported() if inspect.isclass(value) or inspect.isfunction(value)}
    assert [path for path, value in described.items() if not is_documented(value)] == []


def test_importing_the_package_and_asking_for_help_load_no_heavy_library():
    code = "import sys, karenina.analysis, karenina.cli.app as cli; cli.app(['--help'], standalone_mode=False)"
    done = subprocess.run([sys.executable, "-c", f"{code}; print(*sys.modules)"], capture_output=True, text=True)
    assert "verify" in done.stdout, done.stderr
    loaded = set(done.stdout.splitlines()[-1].split())
    assert loaded & {"anthropic", "fsspec", "langchain_core", "openai", "pyarrow", "pydantic", "ray"} == set()


def test_each_public_module_can_be_the_first_that_a_program_imports():
    code = """
import sys
for module in sys.argv[1:]:
    for loaded in [name for name in sys.modules if name.startswith("karenina")]:
        del sys.modules[loaded]
    exec(f"from {module} import *", {})
"""
    done = subprocess.run([sys.executable, "-c", code, *MODULES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
