"""Decides, for the whole run, when a model is not worth calling any more."""

from dataclasses import dataclass

from karenina.engine.messages import Pulse

# A model is down for good once this many calls in a row have spent their retries, over at least this long.
OUTAGES_IN_A_ROW = 10
OUTAGE_SECONDS = 60.0
# An address that never took a connection is most likely mistyped, and gets less patience.
OUTAGES_IF_NEVER_REACHED = 3


@dataclass
class Health:
    reached: bool = False
    outages: int = 0
    down_since: float = 0.0

    def stop_reason(self, pulse: Pulse, now: float) -> str | None:
        """Take in a lane's news of the model, and say why it must stop, if it must."""
        if pulse.refusal:
            return pulse.refusal
        if pulse.replies:
            self.reached, self.outages = True, 0
            return None
        for kind, message in pulse.outages:
            self.reached |= kind != "connection"
            if kind != "rate_limit" and self._is_down(now):
                return f"no reply to {self.outages} calls in a row, retries included: {message}"
        return None

    def _is_down(self, now: float) -> bool:
        if not self.outages:
            self.down_since = now
        self.outages += 1
        if not self.reached:
            return self.outages >= OUTAGES_IF_NEVER_REACHED
        return self.outages >= OUTAGES_IN_A_ROW and now - self.down_since >= OUTAGE_SECONDS
