"""From the IR to a running XLA executable. Internal: use `autodiff`."""
