"""Native kernels for a CPU: what XLA runs slowly, compiled by LLVM and called through its FFI."""
