from karenina.storage.workspaces import CaptureManifest


def test_lines_that_are_not_entries_are_dropped(tmp_path):
    lines = ["[" * 50_000, "7", '{"result_id": []}', '{"result_id": "a"}', '{"result_id": "b']
    (tmp_path / "manifest.jsonl").write_text("\n".join(lines))
    CaptureManifest(str(tmp_path)).add({"result_id": "c"})
    assert (tmp_path / "manifest.jsonl").read_text() == '{"result_id": "a"}\n{"result_id": "c"}\n'
