"""Readers and writers of model files. A reader only builds the typed graph."""
