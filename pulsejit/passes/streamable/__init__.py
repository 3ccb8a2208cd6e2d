"""Rewrites that turn a graph that cannot stream as written into an equal one that can."""
