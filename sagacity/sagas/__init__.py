"""Event sagas and process managers."""
