"""Making questions from a table, and templates with a model."""
