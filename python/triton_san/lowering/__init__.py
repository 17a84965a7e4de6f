"""Turns a typed kernel into LLVM IR: a module for each family of operations, and one registry of rules."""
