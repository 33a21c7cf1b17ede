"""The public transforms, which trace the user's function and call the engine."""
