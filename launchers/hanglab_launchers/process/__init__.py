"""Starts a job's processes, passes signals on to them, and ends them."""
