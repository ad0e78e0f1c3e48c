"""Steps, the calls that a workflow's body makes, and how their values are stored."""
