"""Data: configs, questions, templates, rubrics and rows."""
