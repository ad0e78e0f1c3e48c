"""Running a workflow: the run's actor, its turns, and the attempts of its steps."""
