"""The coordinator as a Ray actor, and each lane as a Ray task."""

import asyncio
import os
import socket
import time
from dataclasses import dataclass
from typing import Any, Self, cast

import ray
import uvloop
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import karenina
from karenina.engine.coordinator import Coordinator, CoordinatorSetup
from karenina.engine.lane import Lane, collecting_rarely
from karenina.engine.messages import Control, Handler, LaneOrders, LaneUpdate, Status
from karenina.engine.start_ray import check_nodes
from karenina.engine.supervisor import LaneEnd
from karenina.exceptions import KareninaError
from karenina.files import StorageAccess

_COORDINATOR_RESTARTS = 10
_CPU_COUNT_SECONDS = 1.0
_LINGER_SECONDS = 5.0
_LATE_SECONDS, _CHECK_SECONDS = 0.5, 0.25
# An actor that Ray's memory monitor kills does not end in a RayActorError.
_COORDINATOR_LOST = (RayActorError, OutOfMemoryError)


class CoordinatorActor:
    """The coordinator's actor. The driver loads it, since Ray warns of large constructor arguments."""

    def __init__(self) -> None:
        self._coordinator: Coordinator | None = None
        self._loaded = asyncio.Event()
        self._raylet = os.getppid()

    async def load(self, work: CoordinatorSetup, access: StorageAccess) -> None:
        access.adopt()
        self._coordinator = self._coordinator or Coordinator(work)
        self._loaded.set()

    async def exchange(self, update: LaneUpdate) -> LaneOrders:
        while not self._coordinator:
            await self._loaded.wait()
        # A local Ray dies with its driver, but its workers go on for two seconds: time to save, and none to spend.
        if os.getppid() != self._raylet:
            self._coordinator.abandon()
        return await self._coordinator.exchange(update)

    async def read_input(self, name: int | str, start: int) -> bytes:
        while not self._coordinator:
            await self._loaded.wait()
        return await self._coordinator.read_input(name, start)

    async def watch(self, control: Control) -> Status | None:
        return await self._coordinator.watch(control) if self._coordinator else None

    async def close(self) -> Status | None:
        return await self._coordinator.close() if self._coordinator else None


@dataclass(frozen=True)
class _ActorClient:
    coordinator: Any

    async def exchange(self, update: LaneUpdate) -> LaneOrders:
        return cast(LaneOrders, await self.coordinator.exchange.remote(update))

    async def read_input(self, name: int | str, start: int) -> bytes:
        return cast(bytes, await self.coordinator.read_input.remote(name, start))


def lane(number: int, handler: Handler, coordinator: Any, version: str) -> None:
    if version != karenina.__version__:
        raise KareninaError(f"this node has karenina {karenina.__version__}, not {version}")

    try:
        with collecting_rarely():
            uvloop.run(Lane(number, ray.get_runtime_context().get_node_id(), handler, _ActorClient(coordinator)).run())
    except _COORDINATOR_LOST:
        time.sleep(_LINGER_SECONDS)  # The driver has the same news, and is about to cancel this task.
        raise


class _Raylet:
    """The raylet of the driver's node. Ray takes 15 s to notice its death, and then ends the driver without a word."""

    def __init__(self, node_id: str) -> None:
        [node] = [node for node in ray.nodes() if node["NodeID"] == node_id]  # type: ignore[no-untyped-call]
        self._address = node["NodeManagerAddress"], node["NodeManagerPort"]
        self.is_dead = False

    def check(self) -> None:
        try:
            socket.create_connection(self._address, _LATE_SECONDS).close()
        except OSError as error:
            # A busy raylet may be slow to accept. Only a dead one refuses.
            self.is_dead |= isinstance(error, ConnectionRefusedError)
        if self.is_dead:
            raise KareninaError("Ray stopped on this machine: its raylet died, perhaps for lack of memory")

    async def outlives(self, call: Any) -> Any:
        """The result of a call that this raylet's death would leave waiting."""
        reply = asyncio.ensure_future(call)
        try:
            while not (await asyncio.wait([reply], timeout=_LATE_SECONDS))[0]:
                self.check()
            return reply.result()
        finally:
            reply.cancel()


class RayEngine:
    """Runs the coordinator and lanes on Ray, which aborts the driver if a task is cancelled just as it ends.

    So a lane that is about to be cancelled must not end by itself: it is never told that the run is over, and the
    coordinator is killed only after it.
    """

    spare_lanes = 1

    def __init__(self, work: CoordinatorSetup, handler: Handler) -> None:
        # The coordinator shares the driver's disk: that is where a local journal is.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._raylet = _Raylet(here.node_id)
        coordinator: Any = ray.remote(CoordinatorActor)
        self._work = ray.put(work)
        self._coordinator = coordinator.options(
            num_cpus=0, max_restarts=_COORDINATOR_RESTARTS, max_task_retries=-1, scheduling_strategy=here
        ).remote()
        # Ray must not retry a lane: the dispatcher has to know of each death, to lend its units again.
        self._lane: Any = ray.remote(num_cpus=1, max_retries=0, scheduling_strategy="SPREAD")(lane)
        self._handler = handler
        self._cpus, self._counted_at, self._checked_at = 0, 0.0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._raylet.is_dead:
            ray.kill(self._coordinator)

    def cpus(self) -> int:
        if time.monotonic() - self._counted_at > _CPU_COUNT_SECONDS:
            self._cpus, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        return self._cpus

    async def watch(self, control: Control) -> Status:
        # The coordinator outlives the raylet by a moment, in which the run can still save and end in its own way.
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._raylet.check()
        return await self._ask(self._coordinator.watch, control)

    async def run_lane(self, number: int) -> LaneEnd:
        # Large arguments go through the raylet, and Ray ends the process that hands them to a dead one.
        self._raylet.check()
        running = self._lane.remote(number, self._handler, self._coordinator, karenina.__version__)
        try:
            await running
        except asyncio.CancelledError:
            if not self._raylet.is_dead:
                ray.cancel(running, force=True, recursive=False)
            raise
        except RayTaskError as error:
            # A node that joined late may lack karenina, or have another version.
            await asyncio.to_thread(check_nodes)
            raise error from None
        except NodeDiedError:
            return LaneEnd.NODE_LOST
        except RayError:
            pass
        return LaneEnd.DIED

    async def close(self) -> Status:
        return await self._ask(self._coordinator.close)

    async def _ask(self, method: Any, *arguments: object) -> Status:
        try:
            while (status := await self._raylet.outlives(method.remote(*arguments))) is None:
                await self._raylet.outlives(self._coordinator.load.remote(self._work, StorageAccess.here()))
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, KareninaError) else error from None
        except _COORDINATOR_LOST as error:
            self._raylet.check()
            is_memory = isinstance(error, OutOfMemoryError)
            cause = "its node ran out of memory" if is_memory else str(error).strip().splitlines()[-1]
            raise KareninaError(f"the process that saves results could not be kept alive: {cause}") from error
        return cast(Status, status)
