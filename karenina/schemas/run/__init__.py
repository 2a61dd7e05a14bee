"""What a run is made of: its manifest, its answers, its settings and its saved state."""
