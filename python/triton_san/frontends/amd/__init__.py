"""What only AMD's cards have: Gluon's buffer operations, and AMD's inline assembly.

Both become operations that the other front ends already read. MFMA needs nothing: it arrives as a plain product.
"""
