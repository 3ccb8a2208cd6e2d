"""The version of what pulsejit adds to NNEF."""

# Raise it when a file may hold something that an older reader would misread, and add a saved file
# of the new version to tests/data. Every older version stays readable.
FORMAT_VERSION = 1
