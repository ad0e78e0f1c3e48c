"""Aggregates and dead-letter queues, and the retention jobs that remove old data."""
