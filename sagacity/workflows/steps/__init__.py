"""Steps, and the calls that a workflow's body makes, with the types of their values."""
