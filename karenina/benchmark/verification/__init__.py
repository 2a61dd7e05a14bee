"""Where a run's rows go."""
