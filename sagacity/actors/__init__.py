"""The event-sourced actors: aggregates and dead-letter queues; and retention of old data."""
