"""Finding an expected answer in a reply, by code alone. `kinds.expected_answer` is the way in."""
