"""One async port for models, a package per way to reach them, and one retry layer."""
