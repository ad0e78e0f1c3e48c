"""Example applications, written with Sagacity's public API."""
