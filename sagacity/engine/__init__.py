"""The dispatcher, and all that it needs to run turns and jobs against a store."""
