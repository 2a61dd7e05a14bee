"""A run's settings. The flags that were typed beat the preset, which beats the environment."""
