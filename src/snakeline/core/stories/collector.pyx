# cython: language_level=3
"""Keep stories out of the garbage collector's way.

They are most of a busy process's objects, and each collection would stop it for a tenth of a second
to visit them. They hold no cycle, so counting references is enough to free them.
"""

from collections import deque

from cpython.object cimport PyObject, Py_TYPE, visitproc


cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_UnTrack(void *)


def hide(kept):
    """A tuple or a deque, with those inside it. The classes of a story are `acyclic` already."""
    visit(<PyObject *>kept, NULL)


cdef int visit(PyObject *found, void *unused) noexcept:
    if PyObject_GC_IsTracked(<object>found) and isinstance(<object>found, (tuple, deque)):
        PyObject_GC_UnTrack(found)
        Py_TYPE(<object>found).tp_traverse(found, <visitproc>visit, NULL)
    return 0
