"""Work that spans aggregates: event sagas, process managers and step workflows."""
