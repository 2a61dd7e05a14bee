"""The public home of manual traces."""
