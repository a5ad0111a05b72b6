"""Lazy values that stay beside their block, each with the recipe that makes it again.

A worker caches what it has made. Every step carries the recipes of all that it needs, so a cache that is lost, stale
or in another process costs time and changes no result. A long chain of recipes is left out of a step, and sent only if
a worker turns out to need it.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gpu_kmeans.distributed.cluster import BlockStep, Cluster, WorkerCache, checked

SOURCE = 0  # the key of the loaded block


class ByBlock(NamedTuple):
    """An argument of which each block gets its own entry."""

    entries: Any


class _Key(int):
    """An argument that stands for the value of another recipe."""


@dataclass(eq=False)
class _Recipe:
    key: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    parents: list["_Recipe"]
    made: bool = False
    cached: bool = False


class _CacheMiss:
    """The answer of a cache that lacks a value whose recipe was not sent."""


class Remote:
    """A value for each block, made when a step first needs it, and kept for as long as this handle lives."""

    def __init__(self, session: "Session", recipe: _Recipe) -> None:
        self.session, self.recipe = session, recipe
        session.handles[id(self)] = self

    def cached(self) -> Self:
        """Once it is made, steps expect to find this value, and do not carry its recipe or those behind it."""
        self.recipe.cached = True
        return self


class Session:
    """One use of a cluster's blocks. `load(number, block)` gives a `Part`, or None for a block without rows."""

    def __init__(self, cluster: Cluster, load: Callable[[int, Any], Any]) -> None:
        self._cluster, self._keys = cluster, itertools.count(SOURCE + 1)
        self.handles: weakref.WeakValueDictionary[int, Remote] = weakref.WeakValueDictionary()
        self.source = Remote(self, _Recipe(SOURCE, load, (), []))

    def recipe(self, function: Callable[..., Any], *arguments: Any) -> _Recipe:
        parents = [each.recipe for each in arguments if isinstance(each, Remote)]
        shipped = tuple(_Key(each.recipe.key) if isinstance(each, Remote) else each for each in arguments)
        return _Recipe(next(self._keys), function, shipped, parents)

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Remote:
        """`function(*arguments)` on each block, or None where the first argument is. It must change no argument."""
        return Remote(self, self.recipe(function, *arguments))

    def run(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """As `derive`, but now, and with the results brought here."""
        target = self.recipe(function, *arguments)
        results = self._cluster.sweep(self._step(target, trust_caches=True))
        if any(result is _CacheMiss for result in results):
            results = self._cluster.sweep(self._step(target, trust_caches=False))
        return checked(results)

    def iter_results(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """As `run`, for results that are too large to hold together."""
        step = self._step(self.recipe(function, *arguments), trust_caches=False)
        return (checked([result])[0] for result in self._cluster.iter_results(step))

    def _step(self, target: _Recipe, *, trust_caches: bool) -> BlockStep:
        def is_sent(recipe: _Recipe) -> bool:
            return not (trust_caches and recipe.cached and recipe.made)

        recipes = list(filter(is_sent, _ancestry([target], is_sent)))
        for recipe in recipes:
            recipe.made = True
        kept = _ancestry([handle.recipe for handle in self.handles.values()], lambda recipe: not recipe.made)
        calls = {recipe.key: (recipe.function, recipe.arguments) for recipe in recipes}
        return _Step(calls, frozenset(recipe.key for recipe in kept))


def _ancestry(recipes: Iterable[_Recipe], descend: Callable[[_Recipe], bool]) -> list[_Recipe]:
    found, waiting = set(), list(recipes)
    while waiting:
        if (recipe := waiting.pop()) not in found:
            found.add(recipe)
            waiting += recipe.parents if descend(recipe) else []
    return sorted(found, key=lambda recipe: recipe.key)


@dataclass(frozen=True)
class _Step:
    calls: dict[int, tuple[Callable[..., Any], tuple[Any, ...]]]  # parents first; the last is the one asked for
    kept: frozenset[int]

    def __call__(self, number: int, block: Any, cache: WorkerCache) -> Any:
        if SOURCE not in cache:
            try:
                cache[SOURCE] = self.calls[SOURCE][0](number, block)
            except ValueError as refusal:
                return refusal
        if cache[SOURCE] is None:
            return None
        with cache[SOURCE].data.backend.device.activate():
            return self._evaluate(number, cache)

    def _evaluate(self, number: int, cache: WorkerCache) -> Any:
        target = max(self.calls)
        last_users = {target: target}
        for key in reversed(self.calls):
            if key in last_users and key not in cache:
                for argument in self.calls[key][1]:
                    if isinstance(argument, _Key):
                        last_users.setdefault(argument, key)
        if last_users.keys() - cache.keys() - self.calls.keys():
            return _CacheMiss
        for key in cache.keys() - self.kept - last_users.keys():
            del cache[key]

        def resolve(argument: Any) -> Any:
            if isinstance(argument, _Key):
                return cache[argument]
            return argument.entries[number] if isinstance(argument, ByBlock) else argument

        for key in sorted(last_users.keys() - cache.keys()):
            function, arguments = self.calls[key]
            cache[key] = None if resolve(arguments[0]) is None else function(*map(resolve, arguments))
            for spent in {each for each in arguments if isinstance(each, _Key) and last_users[each] == key} - self.kept:
                del cache[spent]
        return cache.pop(target)
