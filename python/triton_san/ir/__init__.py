"""The kernel as typed data, whatever its language: types, operations, their traits, and a verifier."""
