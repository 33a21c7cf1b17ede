"""Running programs: record, find a back end in the cache, run, and return arrays."""
