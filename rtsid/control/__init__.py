"""The controller hook, excitation, and controllers built from a model."""
