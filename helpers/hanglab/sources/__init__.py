"""Reads run folders and logs into Evidence. A source judges nothing."""
