"""Finding a model's price: in its settings, or in the data that genai-prices ships. Nothing is fetched."""

import ipaddress
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from karenina.adapters.settings import base_url, options_of
from karenina.schemas.config import ModelConfig
from karenina.schemas.price import Price, Rates

# LangChain's names for the providers that genai-prices calls otherwise.
_PROVIDERS = {
    "azure_openai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "mistralai": "mistral",
    "xai": "x-ai",
}
_SERVICE_TIERS = ("default", "flex", "priority")


def find_price(model: ModelConfig) -> Price | None:
    if model.input_price is not None and model.output_price is not None:
        return Price((Rates(0, model.input_price, model.input_price, model.output_price, model.input_price),))
    url = base_url(model)
    if model.interface.startswith("langchain"):
        return _listed(model, provider_id=_PROVIDERS.get(model.model_provider or "", model.model_provider))
    if model.interface.startswith("claude_"):
        return _listed(model, provider_id="anthropic")
    # Only the address says who bills for an endpoint, and importing the data takes a third of a second.
    return _listed(model, provider_api_url=url) if url and not _is_own_server(url) else None


def _is_own_server(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return "." not in host


def _listed(model: ModelConfig, **provider: Any) -> Price | None:
    """At the service tier that the model asks for. A reply may say that it was served at another."""
    options = options_of(model)
    asked = {**options, **(options.get("model_kwargs") or {}), **(options.get("extra_body") or {})}.get("service_tier")
    prices = {tier: _at(tier, model.model_name, **provider) for tier in _SERVICE_TIERS}
    known = {tier: price for tier, price in prices.items() if price}
    usual = known.get(str(asked)) or known.get("default")
    return usual and replace(usual, by_service={} if all(price == usual for price in known.values()) else known)


def _at(service_tier: str, name: str, **provider: Any) -> Price | None:
    import genai_prices

    try:
        context = {"service_tier": service_tier}
        listed = vars(
            genai_prices.calc_price(genai_prices.Usage(), name, price_context=context, **provider).model_price
        )
    except LookupError:
        return None
    prices = [listed.get(key) for key in ("input_mtok", "cache_read_mtok", "output_mtok", "cache_write_mtok")]
    if prices[0] is None or prices[2] is None:
        return None
    prices = [prices[0] if price is None else price for price in prices]
    starts = sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})
    return Price(tuple(Rates(start, *(_rate(price, start) for price in prices)) for start in starts))


def _rate(price: Any, above: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(price, "base", price))
