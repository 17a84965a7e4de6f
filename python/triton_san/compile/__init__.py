"""From a kernel's IR to a cached shared object."""
