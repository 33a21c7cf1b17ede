"""The passes over a function's syntax tree that make its control flow traceable."""
