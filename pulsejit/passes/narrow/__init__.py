"""Products of narrow numbers. These rewrites come last, since they depend on the processor.

packed           the ops for products that hold several terms in each 32-bit word
products         finding each product of a signal and constant weights
whole_numbers    products that are of integers already, and so stay exact
formats          products that are rounded, as `snr=` allows
"""
