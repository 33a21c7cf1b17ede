"""What every layer needs: dtypes, errors, source locations, settings and trees."""
