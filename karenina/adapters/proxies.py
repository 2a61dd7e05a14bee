"""Which proxy the environment names for an address. Every route asks httpx2, as the SDKs do, so that all agree."""

from urllib.request import getproxies

from karenina.adapters.faults import Fault


def proxy_for(url: str) -> str | None:
    if not getproxies():
        return None
    # Imported only behind a proxy, since the direct route has no other use for it.
    from httpx2 import URL
    from httpx2._utils import URLPattern, get_environment_proxies

    proxies = {URLPattern(pattern): proxy for pattern, proxy in get_environment_proxies().items()}
    proxy = next((proxies[pattern] for pattern in sorted(proxies) if pattern.matches(URL(url))), None)
    # aiohttp carries every route, and would speak HTTP to a SOCKS proxy.
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise Fault(
            "stopped",
            f"the environment names a {proxy.partition(':')[0]} proxy, and only http and https ones can be used. "
            "Set HTTPS_PROXY or HTTP_PROXY to one, or put the model's host in NO_PROXY",
        )
    return proxy
