"""Chooses other inputs for a pytest test, and runs the test again with each of them."""
