"""Running a `Handler`'s units within shared limits, on Ray or inline."""
