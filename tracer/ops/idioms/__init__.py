"""Helpers that are made of ops, and declare none."""
