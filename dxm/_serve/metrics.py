"""What Prometheus is told. It needs no token, so none of it comes from a request or the data."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, routes: Iterable[str]) -> None:
        self._routes = frozenset(routes)
        self.registry = registry = CollectorRegistry()
        self._requests = Counter(
            "dxm_requests", "Requests that were answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "dxm_request_seconds",
            "The time from a request to its answer.",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        self.under_way = Gauge(
            "dxm_requests_under_way", "Requests that are at work or waiting.", registry=registry
        )
        ProcessCollector(registry=registry)

    def record(self, path: str, status: int | None, seconds: float) -> None:
        route = path if path in self._routes else "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
