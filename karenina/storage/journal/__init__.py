"""The sidecars beside an output: the state, the rows, and the answers that they rest on."""
