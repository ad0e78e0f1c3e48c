"""Sagas and process managers: components that react to other components' events with commands."""
