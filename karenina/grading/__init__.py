"""From a question to an answer, and from an answer to a row. Knows nothing of Ray or storage."""
