"""A ticket shop on FastAPI."""
