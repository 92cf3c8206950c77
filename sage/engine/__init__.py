"""Training: recipes, the step, checkpoints and the runner."""
