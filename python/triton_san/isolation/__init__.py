"""Keeps a run that triton-san invented from changing anything of the user's.

`sandbox.py` is the way in. A seccomp filter stops the process at each system call that names a file, and a tracer
process points the call at a copy-on-write view of the file system. That holds for native code and child processes
too, and needs neither root nor a namespace. The package uses only the standard library, so the tracer starts quickly.
"""
