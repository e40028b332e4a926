"""The layout of config/cluster/ under load, with one of its brokers killed."""
