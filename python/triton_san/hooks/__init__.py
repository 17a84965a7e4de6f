"""The only code that hooks into torch, and what it knows of storages.

`calls` has the function mode, `operators` the dispatch mode, `backward` the hook on backward passes, `effects` the
table of what operators read and write, and `storages` the record of each storage.
"""
