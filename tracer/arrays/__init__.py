"""Stand-ins for ndarrays. An array is a buffer and a chain of view steps; the IR sees no alias."""
