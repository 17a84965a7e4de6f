"""Turns a kernel's IR into LLVM IR: a package for each subject, over the machinery in `emit`."""
