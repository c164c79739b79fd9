"""GPU time with what it costs."""

from dataclasses import dataclass

from streams.timestamps import HOUR


@dataclass(slots=True)
class Charge:
    gpu_ms: float = 0
    unpriced_ms: float = 0
    priced_ms: float = 0
    price_times_ms: float = 0

    def add(self, gpu_ms: float, price: float | None) -> None:
        self.gpu_ms += gpu_ms
        if price is None:
            self.unpriced_ms += gpu_ms
        else:
            self.priced_ms += gpu_ms
            self.price_times_ms += price * gpu_ms

    def add_share(self, other: "Charge", share: float) -> None:
        self.gpu_ms += other.gpu_ms * share
        self.unpriced_ms += other.unpriced_ms * share
        self.priced_ms += other.priced_ms * share
        self.price_times_ms += other.price_times_ms * share

    @property
    def hours(self) -> float:
        return self.gpu_ms / HOUR

    @property
    def unpriced_hours(self) -> float:
        return self.unpriced_ms / HOUR

    @property
    def cost(self) -> float | None:
        """Of the priced hours. With none of them it is unknown, which is not the same as free."""
        return self.price_times_ms / HOUR if self.priced_ms else None
