"""Keys that are not sent the usual way."""


class Bearer(str):
    """A token for the Authorization header. Being a type, that fact travels with it from the driver to the lanes."""

    __slots__ = ()
