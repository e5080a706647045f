"""Importing this does once, in the fork server, what each worker on a GPU would take seconds to do again.

Nothing here may touch CUDA, which does not survive a fork. A failure is left for the worker that needs the thing.
"""

from contextlib import suppress

from kernelwatch.calls.making.internals import import_ahead

with suppress(Exception):
    import_ahead()
