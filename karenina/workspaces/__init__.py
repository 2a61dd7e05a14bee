"""The folders that agents work in: packed, sent to a lane, compared, and captured."""
