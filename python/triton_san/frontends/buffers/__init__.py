"""Buffers that belong to one program, such as shared memory, for the front ends whose languages have them.

A buffer becomes a tile, and each write makes a new value of it. So the analyses follow values through a buffer as they
do through any variable, and a kernel that only moves whole tiles runs as fast as one without buffers. Only a
buffer that partitions share is real memory; see `memory`.
"""
