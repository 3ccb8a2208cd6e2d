"""Products of narrow numbers. These rewrites come last, and most depend on the processor.

packed           the ops for products that hold several terms in each 32-bit word
products         finding each product of a signal and constant weights
zero_points      quantised weights that fit int8 once they are shifted
whole_numbers    products that are of integers already, and so stay exact
fixed_point      weights that lose nothing of note in 24 bits
formats          products that are rounded, as `snr=` allows
"""
