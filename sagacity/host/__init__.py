"""Hosts: what takes callers' messages, and gives the dispatcher and its jobs threads to run on."""
