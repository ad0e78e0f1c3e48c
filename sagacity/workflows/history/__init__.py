"""A run's events, the state that they build, and the signals that a run sends and receives."""
