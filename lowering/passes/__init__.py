"""Passes from the IR to the IR, which know of no platform."""
