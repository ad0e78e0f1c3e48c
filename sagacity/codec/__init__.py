"""Encodes values as bytes, and decodes stored bytes even after their classes have changed.

An annotation becomes a tree of nodes, which convert values to plain data and back (`nodes.py`). The
data is packed as MessagePack together with the id of its shape (`packing.py`). A shape is one
version of a type, whose description the store keeps (`shapes.py`), so that later code can read old
data (`type_registry.py`).
"""
