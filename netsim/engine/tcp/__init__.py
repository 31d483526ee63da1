"""Linux's TCP. Packets travel in trains of an eighth of a window, so the cost follows round trips.

`sockets` is the only module that knows of messages and the clock. The others work on the plain records of
`state`, in the subset of Python that numba can compile, which `kernel` does once a process has enough to do.
"""
