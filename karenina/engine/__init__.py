"""Running a plan: lanes, the dispatcher and the writer, on Ray or inline."""
