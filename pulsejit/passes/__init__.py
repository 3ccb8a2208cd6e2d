"""Rewrites from a graph to an equivalent graph."""
