"""The journal: events, messages and timers in a store. All SQL is in this package."""
