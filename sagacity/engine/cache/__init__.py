"""Keeping actors in memory, and loading them from their snapshots and events."""
