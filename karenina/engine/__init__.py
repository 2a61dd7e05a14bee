"""Running a plan: lanes, the dispatcher and the sink, on Ray or inline."""
