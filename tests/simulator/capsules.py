"""Send the calls of a Cython module's functions to a Python object.

Cython modules call each other in C, at addresses that they copy on import from the capsules in `__pyx_capi__`. Each
capsule is pointed at a C function of the same signature, which calls a method. A ctypes callback would not do, since it
cannot raise an exception.
"""

import ctypes
import re
import sysconfig

from tests.native import shared_library

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_repoint = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)

_HEADER = """
#include <Python.h>
static PyObject *target;
void set_target(PyObject *object) { target = Py_NewRef(object); }
static long long to_integer(PyObject *result, long long on_error) {
    if (!result) return on_error;
    long long value = PyLong_AsLongLong(result);
    Py_DECREF(result);
    return value;
}
"""


def divert(module, target):
    """Replace each function of `module` that `target` has a method for, to callers in Cython and in Python."""
    capsules = {name: capsule for name, capsule in module.__pyx_capi__.items() if hasattr(target, name)}
    functions = [_forwarder(name, _signature_of(capsule).decode()) for name, capsule in capsules.items()]
    path = shared_library("\n".join([_HEADER, *functions]), f"-I{sysconfig.get_path('include')}")
    library = ctypes.PyDLL(str(path))
    library.set_target(ctypes.py_object(target))
    for name, capsule in capsules.items():
        _repoint(capsule, ctypes.cast(library[f"forward_{name}"], ctypes.c_void_p))
        setattr(module, name, getattr(target, name))


def _forwarder(name, signature):
    """C for a signature such as "intptr_t (size_t, int __pyx_skip_dispatch)". Every pointer in it is an object."""
    result, listed = re.fullmatch(r"(.*?)\((.*)\)", signature).groups()
    # Cython's own parameters come last, and can be ignored.
    types = [each for each in listed.split(", ") if each != "void" and "__pyx" not in each]
    parameters = ", ".join(f"{each} a{i}" for i, each in enumerate(types))
    formats = "".join("O" if "*" in each else "L" for each in types)
    arguments = "".join(f", a{i}" if "*" in each else f", (long long)a{i}" for i, each in enumerate(types))
    call = f'PyObject_CallMethod(target, "{name}", "({formats})"{arguments})'
    if "*" in result:
        return f"PyObject *forward_{name}({parameters}) {{ return {call}; }}"
    on_error = 0 if result.startswith("intptr_t") else -1  # the values at which CuPy looks for an exception
    return f"{result} forward_{name}({parameters}) {{ return to_integer({call}, {on_error}); }}"
