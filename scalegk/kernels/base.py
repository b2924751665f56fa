"""A kernel is an immutable recipe that maps cross-products of genotypes to similarities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from scalegk.genotypes.markers import Census, Coding
from scalegk.variables import Floats

Projector = Callable[[Coding], Floats]
"""Gives Z·u for the centred codes Z and fresh standard normal effects u, (samples, draws)."""

KINDS: dict[str, type["Kernel"]] = {}
"""Every kernel class, by the name that a SPEC gives it."""


class Pairs:
    """What a kernel may know of a block of pairs of samples. Each array is made once, and is read-only."""

    def __init__(
        self, products: Mapping[Coding, Floats], left: Mapping[Coding, Floats], right: Mapping[Coding, Floats]
    ) -> None:
        """`products` holds z_i·z_j; `left` and `right` hold z_i·z_i and z_j·z_j, shaped to broadcast with it."""
        self._products, self._left, self._right = products, left, right
        self._distances: dict[Coding, Floats] = {}

    def product(self, coding: Coding) -> Floats:
        """z_i·z_j, for codes centred on the training samples."""
        return self._products[coding]

    def squared_distance(self, coding: Coding) -> Floats:
        """‖z_i − z_j‖²."""
        if coding not in self._distances:
            distance = self._left[coding] + self._right[coding]
            distance -= self._products[coding]
            distance -= self._products[coding]
            self._distances[coding] = distance.clip(min=0, out=distance)
        return self._distances[coding]


def learned() -> Any:
    """A field that `Kernel.fit` fills in from the training genotypes, and that a SPEC cannot set."""
    return field(default=0.0, repr=False, metadata={"learned": True})


@dataclass(frozen=True)
class Kernel(ABC):
    """A recipe for a covariance between samples. ``a * b`` is the Hadamard product, not rescaled.

    A subclass is a frozen dataclass with a `name`, the `codings` that it uses, `fit`, `evaluate` and `feature`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            KINDS[cls.name] = cls

    @property
    @abstractmethod
    def codings(self) -> frozenset[Coding]:
        """The cross-products that `evaluate` asks for."""

    @abstractmethod
    def fit(self, census: Census) -> "Kernel":
        """This recipe with its `learned` fields set."""

    @abstractmethod
    def evaluate(self, pairs: Pairs) -> Floats:
        """A new array with the fitted kernel's value for each pair."""

    @abstractmethod
    def feature(self, project: Projector, random: np.random.Generator) -> Floats:
        """Random functions of the genotypes, (samples, draws), with mean zero and this kernel as covariance."""

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """What a SPEC may set, with the defaults."""
        return {item.name: item.default for item in fields(cls) if not item.metadata.get("learned")}

    @property
    def spec(self) -> str:
        """The text that stands for this recipe on the command line."""
        values = {key: getattr(self, key) for key in self.parameters()}
        changed = [f"{key}={values[key]:.12g}" for key, usual in self.parameters().items() if values[key] != usual]
        return f"{self.name}:{','.join(changed)}" if changed else self.name

    def state(self) -> dict[str, Any]:
        """The recipe and what it learnt, as plain data for a stored model."""
        return {"kind": self.name, **asdict(self)}

    def __mul__(self, other: "Kernel") -> "Kernel":
        if not isinstance(other, Kernel):
            return NotImplemented
        return Product((*_factors(self), *_factors(other)))


@dataclass(frozen=True)
class Product(Kernel):
    """The elementwise product of kernels, as for epistasis."""

    factors: tuple[Kernel, ...]

    @property
    def codings(self) -> frozenset[Coding]:
        return frozenset().union(*(factor.codings for factor in self.factors))

    def fit(self, census: Census) -> Kernel:
        return Product(tuple(factor.fit(census) for factor in self.factors))

    def evaluate(self, pairs: Pairs) -> Floats:
        values = self.factors[0].evaluate(pairs)
        for factor in self.factors[1:]:
            values *= factor.evaluate(pairs)
        return values

    def feature(self, project: Projector, random: np.random.Generator) -> Floats:
        return np.prod([factor.feature(project, random) for factor in self.factors], axis=0)

    @property
    def spec(self) -> str:
        return "*".join(factor.spec for factor in self.factors)

    def state(self) -> dict[str, Any]:
        return {"kind": "product", "factors": [factor.state() for factor in self.factors]}


def _factors(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.factors if isinstance(kernel, Product) else (kernel,)


def restore(state: Mapping[str, Any]) -> Kernel:
    """The kernel whose `Kernel.state` is `state`."""
    if state["kind"] == "product":
        return Product(tuple(restore(factor) for factor in state["factors"]))
    return KINDS[state["kind"]](**{key: value for key, value in state.items() if key != "kind"})
