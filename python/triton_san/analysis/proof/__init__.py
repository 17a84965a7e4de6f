"""Proves, without running them, that whole boxes of a launch's programs have no faulty access.

A box is a range of programs on each axis of the grid. `prover.prove` takes many boxes at once, and says for each what
it could not show. It never says that there is a fault: running a program decides that.
"""
