"""Rules for branches, loops, and a program's place in the grid."""
