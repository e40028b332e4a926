"""Reads a scenario, with what the command line changes, into checked settings."""
