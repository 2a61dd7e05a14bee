"""The hub and one lane, on the driver's own event loop."""

import copy
from dataclasses import replace

from karenina.engine.hub import Hub, Work
from karenina.engine.lane import Briefing, Lane
from karenina.engine.messages import Roster, Status
from karenina.engine.supervisor import LaneEnd


class InlineEngine:
    spare_lanes = 0

    def __init__(self, work: Work, briefing: Briefing) -> None:
        # The hub's ledger runs ahead of the driver's, which follows only what is durable.
        self._hub = Hub(replace(work, journal=copy.deepcopy(work.journal), ledger=copy.deepcopy(work.ledger)))
        self._briefing = briefing

    def cpus(self) -> int:
        return 1

    async def watch(self, roster: Roster) -> Status:
        return await self._hub.watch(roster)

    async def run_lane(self, number: int) -> LaneEnd:
        await Lane(number, "inline", self._briefing, self._hub).run()
        return LaneEnd.DIED

    async def close(self) -> Status:
        return await self._hub.close()
