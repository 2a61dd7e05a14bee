"""Deep judgment: the judge quotes its evidence and reasons about it before it gives a value."""
