"""Finds the code that a component can reach, without running or importing any of that code."""
