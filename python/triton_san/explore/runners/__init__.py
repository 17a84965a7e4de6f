"""Runs a test with an invented input. A subpackage connects each test framework to what they all share."""
