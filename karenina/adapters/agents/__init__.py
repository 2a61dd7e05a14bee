"""Models that use tools. Each interface's own library runs the loop; every model call in it is a session's turn."""
