"""An AI agent's jobs on FastAPI."""
