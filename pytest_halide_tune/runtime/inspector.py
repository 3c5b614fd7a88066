"""Asks compiled code for its metadata and its bounds, in a child, and caches the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.runtime import bounds_queries
from pytest_halide_tune.runtime.jobs import BoundsQueryJob, Metadata, MetadataJob
from pytest_halide_tune.runtime.pipeline import without_handles
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.objects import Code

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Inspector:
    """A shape that the pipeline rejects outright comes back unchanged. Running it will then say why."""

    runner: Runner
    cache: Cache

    def signature(self, code: Code) -> Signature:
        return without_handles(self.declared(code).arguments)

    def declared(self, code: Code) -> Metadata:
        if (declared := self.cache.get(Metadata, code)) is None:
            found = self.runner.run(MetadataJob(self.runner.linker, Backend.CPU, code), self.runner.limits)
            if isinstance(found, Failure):
                raise TuneError(explain(found))
            self.cache.put(code, declared := found)
        return declared

    def infer(self, code: Code, shape: Signature, names: Sequence[str]) -> Signature:
        return self._query(shape, bounds_queries.infer, code, shape, names)

    def fit(self, code: Code, shape: Signature, guessed: Sequence[str]) -> Signature:
        return self._query(shape, bounds_queries.fit, code, shape, guessed)

    def cover(self, code: Code, shape: Signature) -> Signature:
        return self._query(shape, bounds_queries.cover, code, shape)

    def with_strides(self, code: Code, shape: Signature) -> Signature:
        return self._query(shape, bounds_queries.with_strides, code, shape)

    def nearest_valid(self, code: Code, shapes: Sequence[Signature]) -> list[Signature]:
        return list(self._query(bounds_queries.Shapes(()), bounds_queries.nearest_valid, code, shapes).shapes)

    def _query(self, default: Answer, query: Callable[..., Answer], code: Code, *arguments: object) -> Answer:
        if cached := self.cache.get(type(default), key := [query.__name__, code, arguments]):
            return cached
        job = BoundsQueryJob(self.runner.linker, self.runner.backend_of(code), code, query, arguments)
        if isinstance(answer := self.runner.run(job, self.runner.limits), Failure):
            return default
        self.cache.put(key, answer)
        return answer
