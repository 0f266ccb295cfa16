"""Rules about calls that don't fit together."""
