"""What Gluon adds to Triton: layouts, shared memory and asynchronous operations. frontends/triton/ reads the rest.

Layouts change no result, and are dropped. An asynchronous operation acts as soon as it is issued, and
checks/asynchrony.py keeps it pending for as long as a GPU might.
"""
