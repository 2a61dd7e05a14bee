"""`python -m tests.released` rewrites the snapshot of the public API."""

from tests.released.surface import SNAPSHOT, lines

SNAPSHOT.write_text("".join(f"{line}\n" for line in lines()), encoding="utf-8")
print(f"Wrote {SNAPSHOT}. Read its diff: a line that is lost or changed may break a program.")
