"""Backends compute on one resident block of rows. Start with `protocol.py`, then `arrays/`, the plain reference.

`cpu/` and `cuda/` replace its hot operations by kernels, and `sparse/` by operations on compressed rows. The words
for "some rows" are defined in `block.py`.
"""
