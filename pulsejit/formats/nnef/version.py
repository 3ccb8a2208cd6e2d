"""The version of what pulsejit adds to NNEF."""

# Raise it when a file may hold something that an older reader would misread, and add a saved file
# of the new version to tests/data. Every older version stays readable.
# 2 adds wide unsigned integers, which version 1 holds in signed types that do not wrap around; and noise,
# scatters, knobs' starting values and requirements on a whole signal's length.
FORMAT_VERSION = 2
