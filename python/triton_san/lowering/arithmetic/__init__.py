"""Rules for operations that compute each lane from the same lane of their operands."""
