"""SciPy's functions in terms of the IR. `tracer.frontend.loading` imports each file on demand."""
