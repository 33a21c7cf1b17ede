"""The ways in and out: JAX functions, StableHLO modules and the command."""
