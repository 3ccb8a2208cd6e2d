"""Dealings with the machine: files, child processes and optional packages."""
