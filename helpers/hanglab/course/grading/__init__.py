"""Grades exercises."""
