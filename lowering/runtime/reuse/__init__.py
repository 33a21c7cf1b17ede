"""Skip the Python of a repeated call outside `compile`, where nobody could tell."""
