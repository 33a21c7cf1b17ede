"""Python's loops and branches as IR control flow."""
