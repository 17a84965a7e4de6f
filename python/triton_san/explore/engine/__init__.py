"""The search, its budget and the shrinking of what it finds. It knows nothing of pytest or torch."""
