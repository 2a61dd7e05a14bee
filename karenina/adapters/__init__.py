"""One async port for models, a file per interface, and one retry layer."""
