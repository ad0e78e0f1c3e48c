"""Lanes: each actor's queue of messages, what fills it, and what its turns produce."""
