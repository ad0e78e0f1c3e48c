"""How values become bytes, and how stored bytes are read by later code."""
