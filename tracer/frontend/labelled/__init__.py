"""Traced values that meet pandas or xarray. Only `hooks` is imported before the user's library."""
