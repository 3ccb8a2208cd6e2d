"""Rewrites that only make a graph faster."""
