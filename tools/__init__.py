"""Throw-away clusters, and the commands that run on them."""
