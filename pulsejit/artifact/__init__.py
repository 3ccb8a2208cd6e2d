"""A compiled program as plain data, and all that is needed to find, name and load one without the compiler."""
