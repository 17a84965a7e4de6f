"""The machinery that every rule uses: the function being emitted, its lanes, and the registry of rules."""
