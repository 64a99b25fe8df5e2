# cython: language_level=3
"""Keep stories out of the garbage collector's way.

They are most of a busy process's objects, and each collection would stop it for a tenth of a second
to visit them. They hold no cycle, so counting references is enough to free them.
"""

from collections import deque

from cpython.object cimport PyObject, Py_TYPE, visitproc

from snakeline.core.counters import StartCounter


cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_UnTrack(void *)


cdef tuple PARTS = (StartCounter, list, deque)


def hide(kept):
    """A container with all its parts. Records and steps are born hidden, as they are `acyclic`."""
    visit(<PyObject *>kept, NULL)


cdef int visit(PyObject *found, void *unused) noexcept:
    if PyObject_GC_IsTracked(<object>found) and is_a_part(<object>found):
        PyObject_GC_UnTrack(found)
        Py_TYPE(<object>found).tp_traverse(found, <visitproc>visit, NULL)
    return 0


cdef bint is_a_part(found) noexcept:
    for kind in PARTS:
        if type(found) is kind:
            return True
    return isinstance(found, tuple)
