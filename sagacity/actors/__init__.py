"""Actors, and the dispatcher that runs their turns."""
