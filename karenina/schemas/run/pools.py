"""Which seats share a model's limits. A provider counts calls to a model, whatever role they play."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from karenina.schemas.config.masking import without_masks
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.config.withholding import storable


@dataclass(frozen=True)
class Pool:
    """Where its seats give different limits, the lowest holds."""

    seats: list[int]
    max_concurrency: int | None
    requests_per_minute: int | None
    tokens_per_minute: int | None

    @property
    def is_paced(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)


def pools_of(models: Sequence[ModelConfig]) -> list[Pool]:
    seats: dict[tuple[object, ...], list[int]] = {}
    for seat, model in enumerate(models):
        seats.setdefault(_route(model), []).append(seat)
    return [
        Pool(
            shared,
            _lowest(models[seat].max_concurrency for seat in shared),
            _lowest(models[seat].requests_per_minute for seat in shared),
            _lowest(models[seat].tokens_per_minute for seat in shared),
        )
        for shared in seats.values()
    ]


def server_of(model: ModelConfig) -> object:
    # Without secrets, so that the hub, which is given none, finds the same pools as the lanes.
    url = (model.extra_kwargs or {}).get("base_url") or model.anthropic_base_url or model.endpoint_base_url or ""
    address = without_masks(storable(str(url))).partition("?")[0].rstrip("/").removesuffix("/v1")
    return address or (model.interface, model.model_provider)


def _route(model: ModelConfig) -> tuple[object, ...]:
    return server_of(model), model.model_name, model.endpoint_api_key_env


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)
