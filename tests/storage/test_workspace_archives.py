"""Packing folders and their changes, whatever an agent has left in them."""

import io
import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.exceptions import InputError
from karenina.storage.workspaces import (
    CACHES,
    Baselines,
    CaptureManifest,
    FinalFiles,
    changes_in,
    is_excluded,
    remove,
    safe_name,
    snapshot,
    unpack,
)
from tests.support.workspaces import files_in

NAMES = st.sampled_from(["a", "b", "é x"])
TREES = st.recursive(
    st.binary(max_size=3) | st.sampled_from(["a", "b/a", "."]),
    lambda inner: st.dictionaries(NAMES, inner),
    max_leaves=6,
)


def grow(path, tree):
    """Bytes are a file, text is a link, and a dict is a folder."""
    remove(path)
    if isinstance(tree, dict):
        path.mkdir(parents=True)
        for name, inner in tree.items():
            grow(path / name, inner)
    else:
        path.write_bytes(tree) if isinstance(tree, bytes) else path.symlink_to(tree)


@given(st.dictionaries(NAMES, TREES), st.dictionaries(NAMES, TREES))
def test_the_baseline_and_the_changes_give_back_the_final_folder(tmp_path_factory, before, after):
    root = tmp_path_factory.mktemp("root")
    grow(root / "task", before)
    baselines, start = Baselines(str(root)), snapshot(root / "task")
    baseline = baselines.get("task")
    grow(root / "task", after)
    FinalFiles(baseline.archive, changes_in(root / "task", start).text).save_as(str(root / "copy"))
    baselines.close()

    def shape(folder):
        return {name: item.kind if item.kind == "link" else item for name, item in snapshot(folder).items()}

    assert shape(root / "copy") == shape(root / "task")


def test_what_leads_outside_is_left_out(folder):
    grow(folder / "outside", {"secret": b"hush"})
    grow(
        folder / "task",
        {"leak": "../outside/secret", "door": str(folder / "outside"), "a": b"1", "traces": "../outside"},
    )
    (folder / "task/inside").symlink_to(folder / "task/a")
    os.mkfifo(folder / "task/pipe")
    changes = changes_in(folder / "task", {})
    done = FinalFiles(None, changes.text, {"traces/q_trace.txt": "said"}).save_as("copy")
    assert set(done.refused) == set(changes.refused) == {"leak", "door", "pipe", "traces"}
    assert files_in("copy") == {"a": "1", "inside": "1", "traces/q_trace.txt": "said"}
    assert Path("copy/inside").readlink() == Path("a")
    assert files_in("outside") == {"secret": "hush"}


@pytest.mark.parametrize("name", ["../outside/secret", "door/secret", "{folder}/outside/secret", ".."])
def test_an_archive_cannot_write_outside_its_folder(folder, name):
    grow(folder / "outside", {"secret": b"hush"})
    grow(folder / "task", {"door": "../outside"})
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name.format(folder=folder)), io.BytesIO())
    with pytest.raises(PermissionError, match="leads outside"):
        unpack([io.BytesIO(packed.getvalue())], folder / "task")
    assert files_in("outside") == {"secret": "hush"}


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        *((path, "inside the root") for path in ("../outside", "/etc", ".", "task/../..", "door", "..\\outside")),
        ("absent", "is not there"),
        ("leaky", "leak cannot be part of a workspace: it is a link that leads outside"),
        ("huge", "limit of 2 GiB"),
    ],
)
def test_a_workspace_must_be_a_folder_inside_its_root(folder, path, problem):
    grow(folder / "outside", {"secret": b"hush"})
    grow(folder / "root", {"task": {}, "door": "../outside", "leaky": {"leak": "../../outside"}, "huge": {"a": b""}})
    os.truncate(folder / "root/huge/a", 3 << 30)
    with pytest.raises(InputError, match=problem):
        Baselines(str(folder / "root")).get(path)


def test_excludes_match_at_any_depth():
    patterns = [*CACHES, "*.log", "out/tmp", "build/"]
    left_out = ["a/b/.venv/bin/python", "a/x.pyc", "a/b.log", "out/tmp/x", "a/build/x"]
    kept = ["venv", "a/build", "log", "a/out/tmp", "a.log.txt"]
    assert [path for path in left_out + kept if is_excluded(path, patterns)] == left_out


@given(st.text(st.characters(codec=None), max_size=300))
def test_any_question_id_makes_one_harmless_name(question_id):
    name = safe_name(question_id)
    assert Path(name).name == name
    assert 0 < len(name.encode()) <= 180
    assert not name.startswith(".")


def test_a_torn_manifest_is_mended(folder):
    Path("manifest.jsonl").write_text('{"result_id": "a"}\n{"result_id": "b", "sta')
    manifest = CaptureManifest(".")
    manifest.add({"result_id": "b"})
    manifest.add({"result_id": "c"})
    assert list(CaptureManifest(".").entries) == ["a", "b", "c"]
