"""Rewrites that bring a graph to its plainest form, which the later passes match on."""
