"""The record of one run of the user's function: its operations, inputs and trials."""
