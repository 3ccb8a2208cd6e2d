"""Spending the error that `snr=` allows where it saves most time.

budget      the two options, checked; a warm start needs only this
samples     running the user's sample through a program, and measuring errors
probing     how much of each product's rounding reaches the outputs
choosing    the formats that fit, checked by running them
"""
