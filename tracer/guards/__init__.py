"""Observe what a run of Python reads, so as to tell later whether another run would be the same."""
