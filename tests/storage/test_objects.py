"""What a real store does only under load."""

from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from karenina import files
from karenina.exceptions import StorageError


def test_a_conflict_is_no_lost_race(monkeypatch):
    conflicts, stored = [1, 2], []

    def pipe_file(path, data, mode):
        if conflicts and conflicts.pop():
            raise translate_boto_error(ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, "PutObject"))
        stored.append(data)

    monkeypatch.setattr(files, "filesystem", lambda url: (SimpleNamespace(pipe_file=pipe_file), url))
    monkeypatch.setattr(files, "_CONFLICT_WAITS", (0, 0))
    assert (files.put_if("s3://bucket/a", b"1", None), stored) == (True, [b"1"])
    conflicts += [1, 2, 3]
    with pytest.raises(StorageError, match="cannot write it"):
        files.put_if("s3://bucket/a", b"2", None)
