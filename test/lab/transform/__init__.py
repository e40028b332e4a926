"""Transforms, in the experiment of the paper on bridge architectures and beside a Python client."""
