"""Judges that are agents: they look into an answer's files and trace, and a plain call reads their report."""
