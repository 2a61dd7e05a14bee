"""Segments and the lease, on moto and, where it is on PATH, on MinIO."""

import shutil

import pytest

from karenina import files
from karenina.exceptions import OutputBusyError
from karenina.storage.journal import Journal, claimed
from tests.support.s3 import running_store


@pytest.fixture(scope="module", params=["moto", "minio"])
def s3_server(request, tmp_path_factory, loopback_only):
    if request.param == "minio" and not shutil.which("minio"):
        pytest.skip("minio is not on PATH")
    with running_store(tmp_path_factory.mktemp("s3"), request.param) as running:
        yield running


def lines(url):
    journal = Journal(url)
    journal.refresh()
    return [line for _, line in journal.rows.lines(0, journal.rows.size()) if line.strip()]


def test_a_new_writer_fences_the_old_one(s3):
    url = f"{s3.url}/run [1]*.json"
    old, new = Journal(url), Journal(url)
    old.take_over()
    old.rows.append(b"1\n")
    new.take_over()
    with pytest.raises(OutputBusyError):
        old.rows.append(b"lost\n")
    new.rows.append(b"2\n")
    assert lines(url) == [b"1\n", b"2\n"]
    new.delete()
    with pytest.raises(OutputBusyError):
        old.rows.append(b"lost\n")
    assert s3.names() == []


def test_a_write_that_landed_unacknowledged_counts_once(s3):
    journal = Journal(f"{s3.url}/out.json")
    journal.take_over()
    s3.fs.pipe_file(f"{journal.rows.location}/00000002.jsonl", b"1\n")
    journal.rows.append(b"1\n")
    assert lines(journal.base) == [b"1\n"]


def test_writes_are_conditional(s3):
    url = f"{s3.url}/object"
    assert [files.put_if(url, b"a", None), files.put_if(url, b"b", None)] == [True, False]
    first = files.read(url)
    assert [files.put_if(url, b"c", first), files.put_if(url, b"d", first)] == [True, False]
    assert files.read(url).data == b"c"


def test_a_lease_that_another_took_is_lost_and_left_alone(s3):
    with claimed(f"{s3.url}/out.json") as lease:
        lease.check()
        s3.fs.pipe_file(f"{s3.url}/out.json.lock", b'{"owner": "other"}')
        with pytest.raises(OutputBusyError):
            lease.check()
    assert s3.names() == ["out.json.lock"]
