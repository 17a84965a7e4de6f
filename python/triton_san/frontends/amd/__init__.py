"""What only AMD's cards have: Gluon's buffer operations, AMD's inline assembly, and some arithmetic.

All become operations that the other front ends already read. MFMA needs nothing: it arrives as a plain product.
"""
