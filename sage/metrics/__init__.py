"""Scores, as fractions from 0 to 1."""
