"""Rules for operations that mix lanes."""
