"""What judges are told."""
