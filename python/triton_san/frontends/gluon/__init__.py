"""What Gluon adds to Triton: layouts, shared memory and asynchronous operations. frontends/triton/ reads the rest.

Layouts change no result, and only say which thread makes an access. An asynchronous operation acts as soon as it is
issued, and the runtime keeps it pending for as long as a GPU might. To add operations, register them with `step.rule`
in a module that `translation` lists.
"""
