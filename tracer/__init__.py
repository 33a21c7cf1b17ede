"""The IR, and the tracer that turns NumPy code into it. Internal: use `autodiff`."""
