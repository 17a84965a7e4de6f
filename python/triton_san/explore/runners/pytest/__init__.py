"""Explores the tests of a pytest session."""
