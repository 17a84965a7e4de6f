"""Rules for loads, stores and atomics, and the addresses that they take apart."""
