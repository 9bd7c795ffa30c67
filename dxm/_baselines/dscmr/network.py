"""The network, its loss and its training. Only this file imports PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np
import torch
from torch.nn import functional

BATCH = 100
FEWEST_BATCHES, MOST_BATCHES = 10, 100  # in a round, which is otherwise a pass over the rows
BETAS = (0.5, 0.999)

Tensors = dict[str, torch.Tensor]
Layer = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Settings:
    hidden: int
    n_components: int
    discrimination: float
    invariance: float
    learning_rate: float
    seed: int


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then have one order, so a fit doesn't depend on the machine's cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():  # whatever the caller has set
            yield
    finally:
        torch.set_num_threads(threads)


def loss(
    points: Tensors, predicted: Tensors, labels: torch.Tensor, settings: Settings
) -> torch.Tensor:
    """J₁ + λ·J₂ + η·J₃ of one batch, over every modality and every two of them."""
    label_loss = sum((scores - labels).norm(dim=1).mean() for scores in predicted.values())
    classmates = (labels @ labels.T).clamp(max=1)
    directions = [functional.normalize(rows, dim=1) for rows in points.values()]
    pair_loss = sum(
        functional.binary_cross_entropy_with_logits(first @ second.T / 2, classmates)
        for first, second in combinations_with_replacement(directions, 2)
    )
    gap = sum((a - b).norm(dim=1).mean() for a, b in combinations(points.values(), 2))
    return label_loss + settings.discrimination * pair_loss + settings.invariance * gap


class Network:
    """A ReLU layer for each modality, then a shared linear layer, then a linear classifier."""

    def __init__(self, rows: dict[str, np.ndarray], labels: np.ndarray, settings: Settings) -> None:
        self._rows = rows
        self._labels = labels
        self._settings = settings
        self._rng = np.random.default_rng(settings.seed)  # PyTorch's own is the caller's
        self._own = {m: self._layer(x.shape[1], settings.hidden) for m, x in rows.items()}
        self._shared = self._layer(settings.hidden, settings.n_components)
        self._classifier = self._layer(settings.n_components, labels.shape[1])
        layers = [*self._own.values(), self._shared, self._classifier]
        weights = [tensor for layer in layers for tensor in layer]
        self._optimiser = torch.optim.Adam(weights, settings.learning_rate, BETAS, fused=True)

    def _layer(self, n_inputs: int, n_outputs: int) -> Layer:
        """Weights and biases, drawn as ``torch.nn.Linear`` draws them."""
        bound = n_inputs**-0.5
        weights, biases = (
            torch.tensor(self._rng.uniform(-bound, bound, shape), dtype=torch.float32)
            for shape in [(n_outputs, n_inputs), (n_outputs,)]
        )
        return weights.requires_grad_(), biases.requires_grad_()

    def _points(self, rows: np.ndarray, modality: str) -> torch.Tensor:
        hidden = functional.linear(torch.from_numpy(rows), *self._own[modality]).relu()
        return functional.linear(hidden, *self._shared)

    def _batches(self, chosen: np.ndarray) -> list[np.ndarray]:
        per_pass = -(-len(chosen) // BATCH)
        batches: list[np.ndarray] = []
        while len(batches) < FEWEST_BATCHES:
            batches += np.array_split(self._rng.permutation(chosen), per_pass)
        return batches[:MOST_BATCHES]

    def train_round(self, chosen: np.ndarray) -> float:
        """Learn from the rows with these numbers, and return the batches' mean loss."""
        values = []
        for batch in self._batches(chosen):
            points = {m: self._points(rows[batch], m) for m, rows in self._rows.items()}
            predicted = {m: functional.linear(x, *self._classifier) for m, x in points.items()}
            labels = torch.tensor(self._labels[batch], dtype=torch.float32)
            value = loss(points, predicted, labels, self._settings)
            self._optimiser.zero_grad()
            value.backward()
            self._optimiser.step()
            values.append(value.item())
        return float(np.mean(values))

    def embed(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        with torch.no_grad():
            return {m: self._points(rows[chosen], m).numpy() for m, rows in self._rows.items()}

    def arrays(self) -> tuple[dict[str, list[np.ndarray]], list[np.ndarray]]:
        """Each modality's layer and the shared one. The classifier only served the training."""
        return {m: _arrays(layer) for m, layer in self._own.items()}, _arrays(self._shared)


def _arrays(layer: Layer) -> list[np.ndarray]:
    return [tensor.detach().numpy().copy() for tensor in layer]
