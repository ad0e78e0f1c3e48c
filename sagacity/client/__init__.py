"""The objects through which an application uses a runtime: refs, events, dead letters, status."""
