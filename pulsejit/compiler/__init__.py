"""The stages in order, from a model and its options to an artifact."""
