"""Defining a workflow, as an async function or as a list of steps."""
