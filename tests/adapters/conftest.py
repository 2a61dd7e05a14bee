from tests.adapters.routes import connect, route

__all__ = ["connect", "route"]
