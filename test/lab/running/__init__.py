"""Starts brokers and the load generator in a network, and follows them to the end of a run."""
