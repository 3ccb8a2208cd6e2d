"""Finding the options that a model's own ports and data flow show: its states, its batch and its time axis.

A wrong guess would be a silent wrong answer, so where two readings remain, both are printed and neither is taken.
"""
