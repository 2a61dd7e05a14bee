"""For a model that is called outside a run."""

from contextlib import nullcontext

from karenina.models.types import Attempt, CallError


class OpenGate:
    """A gate without limits."""

    def admit(self, request):
        return nullcontext(Attempt())

    def gave_up(self, error):
        """There is nobody to tell."""

    def refuse(self, reason):
        return CallError("stopped", reason)
