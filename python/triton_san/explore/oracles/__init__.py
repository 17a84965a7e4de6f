"""The ways to judge what came of an invented input."""
