"""Limits that hold across all lanes. The hub divides them, and each lane keeps within its share."""
