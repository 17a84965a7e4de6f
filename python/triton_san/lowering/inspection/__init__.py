"""Rules that show a kernel's values: to the terminal, a debugger or a check."""
