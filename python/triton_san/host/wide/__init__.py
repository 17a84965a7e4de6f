"""The wide run: the program runs as usual, and beside it each of its tensors has a twin in float64.

`twins` keeps the twins, which `operators` and `launches` bring up to date. `comparisons` notices where the program
compares two results, `failures` ties an exception to one of those, and `verdicts` says what the twins make of it.
`session` turns it all on, and reports.
"""
