"""What every check's wording is built from: the facts of a launch and a fault, tensors, and source lines."""
