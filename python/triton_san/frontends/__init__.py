"""A package for each kernel language. Every difference between a language's versions ends in its package."""
