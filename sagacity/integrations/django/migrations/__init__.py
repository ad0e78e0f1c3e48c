"""The migrations that make Sagacity's tables in the project's database."""
