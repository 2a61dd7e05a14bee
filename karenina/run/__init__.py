"""Planning a run, seeing it through and finishing it. The command line and the Python API both come here."""
