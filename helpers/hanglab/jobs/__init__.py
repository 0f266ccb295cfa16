"""Starts, supervises and explains jobs. Only this package uses the launchers."""
