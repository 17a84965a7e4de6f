"""Chooses other inputs for a test, and runs the test again with each of them.

A *variant* is one invented input. The `engine` searches among those that the families of `inputs` propose, a runner
of `runners` tries each in a sandboxed fork, and the `oracles` say what came of it.
"""
