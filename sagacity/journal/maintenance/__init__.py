"""The SQL of operators' tasks: copying a store, and erasing or expiring its data."""
