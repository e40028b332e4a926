"""Namespaces, the shaped links between them, and what happens to those links during a run."""
