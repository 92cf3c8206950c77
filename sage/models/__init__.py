"""The model: one backbone, and a head for each task."""
