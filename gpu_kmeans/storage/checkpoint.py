"""A fit's stored progress: when it is saved, and how it is resumed. docs/contributing/formats.md has the format."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import monotonic
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from gpu_kmeans.algorithms.tree import Tree
from gpu_kmeans.datasets.progress import Progress, Stage, State
from gpu_kmeans.datasets.protocol import Dataset
from gpu_kmeans.files.paths import FilePath, PathLike
from gpu_kmeans.inputs.exchange import Unwrapped
from gpu_kmeans.reporting import warn_user
from gpu_kmeans.storage.archive import check_version, entries_checked, open_archive, write_archive
from gpu_kmeans.storage.checkpoint_folder import NAME, CheckpointFolder, InUseError, claimed, folder_path
from gpu_kmeans.storage.fingerprint import Fingerprint, MismatchError
from gpu_kmeans.storage.states import Packer, typed, unpack
from gpu_kmeans.version import __version__

FORMAT, VERSION = "gpu-kmeans checkpoint", 1
# After a save, the fit works this many times as long as that took, and for LEAST_SECONDS at least.
WORK_PER_SAVE = 40
LEAST_SECONDS = 1.0

Fit: TypeAlias = Callable[[Dataset, Unwrapped, np.random.RandomState], None]

# Names in the file, and the attributes that they stand for.
_RESULT = {
    "centers": "cluster_centers_",
    "labels": "labels_",
    "inertia": "inertia_",
    "n_iter": "n_iter_",
    "history": "history_",
    "tree": "tree_",
    "device": "device_",
}


def fit_resumably(
    estimator: Any,
    fit: Fit,
    rows: Unwrapped,
    fingerprint: Fingerprint,
    load: Callable[[], AbstractContextManager[Dataset]],
) -> None:
    """Set the estimator's fitted attributes, by as much of `fit` as its checkpoint leaves to do."""
    given = check_random_state(estimator.random_state)
    with claimed(estimator.checkpoint) as folder:
        # The fit draws from a copy, so that after an interrupt the same call starts from the same random state.
        generator = copy.deepcopy(given)
        checkpoint = Checkpoint(folder, fingerprint, generator)
        if not checkpoint.restore(estimator, rows):
            with load() as data, checkpoint.following(data) as followed:
                fit(followed, rows, generator)
                checkpoint.finish(estimator, data)
    if estimator.random_state is not None or not checkpoint.resumed:
        given.set_state(generator.get_state(legacy=False))


def saved_facts(folder: PathLike) -> dict[str, str]:
    """The parameters, in words, of the fit that has its checkpoint in `folder`. Empty if none can be read."""
    path = folder_path(folder)
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        if (latest := CheckpointFolder(path).latest) is not None:
            with open_archive(latest, "checkpoint") as archive:
                return dict(archive.document()["fit"]["facts"])
    return {}  # the fit itself says what is wrong with a damaged one


class Checkpoint(Progress):
    """Its entries hold states as they were reached or, until their stage is opened again, as they were read."""

    kept = True

    def __init__(self, folder: CheckpointFolder, fingerprint: Fingerprint, generator: np.random.RandomState) -> None:
        self._folder, self._generator, self.resumed = folder, generator, folder.latest is not None
        self._path = path = folder.latest or folder.path / NAME  # for messages
        self._opened, self._unsaved, self._warned, self._due = 0, False, False, np.inf
        self._xp: Any = np
        if not self.resumed:
            start = {"fit": fingerprint.record(), "random": self._random()}
            self._content: dict[str, Any] = start | {"stages": [], "milestones": [], "result": None}
            return
        self._content = content = _read(path)
        try:
            fingerprint.compare(content["fit"])
        except MismatchError as error:
            raise ValueError(
                f"The checkpoint in {path.parent} is from another fit: {error}. "
                f"Choose another folder, or delete {path.name} there to start again."
            ) from None
        with entries_checked(path):
            generator.set_state(content["random"])
        if fingerprint.stamp not in (None, content["fit"]["stamp"]):  # spares the next run from reading the files
            content["fit"]["stamp"] = fingerprint.stamp
            self._save()

    def restore(self, estimator: Any, rows: Unwrapped) -> bool:
        """Give the estimator the result, if the fit has finished."""
        if (result := self._content["result"]) is None:
            return False
        with entries_checked(self._path), rows.kind.streams():
            result = result | {name: rows.kind.wrap(result[name]) for name in ("centers", "labels") if name in result}
            if "tree" in result:
                result["tree"] = Tree(**result["tree"])
            vars(estimator).update({_RESULT[name]: value for name, value in result.items()})
        vars(estimator).pop("_unpickled_on", None)
        return True

    @contextmanager
    def following(self, data: Dataset) -> Iterator[Dataset]:
        """The data with this progress. Whatever ends the fit, what it has reached is saved."""
        self._xp = data.xp
        if self.resumed:  # otherwise there is nothing worth saving until the first milestone
            self._due = monotonic() + LEAST_SECONDS
        try:
            yield data.with_progress(self)
        except BaseException:
            if self._unsaved and self._content["milestones"]:
                with suppress(Exception):  # a device that has failed gives nothing back, and that error comes first
                    self._save()
            raise

    def finish(self, estimator: Any, data: Dataset) -> None:
        result = {name: getattr(estimator, held) for name, held in _RESULT.items() if hasattr(estimator, held)}
        if data.distributed:
            result.pop("labels", None)  # they are lazy, and any that are here are an earlier fit's
        self._content = self._content | {"stages": [], "result": result, "random": self._random()}
        self._unsaved = True
        try:
            self._save()
        except InUseError as error:
            warn_user(f"The result was not saved, since {error}.", RuntimeWarning)

    def stage(self, name: str, kind: type[State]) -> Stage[State]:
        entries, slot = self._content["stages"], self._opened
        self._opened += 1
        if slot == len(entries):
            entries.append({"name": name, "state": None})
        with entries_checked(self._path):
            entry = entries[slot]
            if entry["name"] != name:
                raise ValueError(f"it has the stage {entry['name']!r} where this fit has {name!r}")
            if entry["state"] is not None:
                entry["state"] = typed(entry["state"], kind, self._xp)
                self._generator.set_state(entry["random"])
        return _KeptStage(self, slot, name, entry["state"])

    def enter(self, slot: int, name: str, state: Any) -> None:
        # In one step, so that an interrupt finds the stages as they were before or after.
        self._content["stages"][slot:] = [{"name": name, "state": state, "random": self._random()}]
        self._opened = slot + 1
        self.maybe_save()

    def maybe_save(self) -> None:
        self._unsaved = True
        if monotonic() >= self._due:
            self._save()

    def milestone(self, name: str) -> None:
        if name not in self._content["milestones"]:
            self._content["milestones"].append(name)
            self._save()

    def _random(self) -> Any:
        return self._generator.get_state(legacy=False)

    def _save(self) -> None:
        """A disk that fails costs the fit its checkpoint and not its work: it goes on, and tries again later."""
        start, packer = monotonic(), Packer()
        header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        try:
            with self._folder.saving() as path:
                write_archive(path, header | packer.pack(self._content), packer.arrays, quick=True)
            self._unsaved = self._warned = False
        except (OSError, ValueError) as error:
            if not self._warned:
                self._warned = True
                fault = getattr(error, "strerror", None) or error
                warn_user(f"Could not save {self._path}: {fault}. Any earlier checkpoint is whole.", RuntimeWarning)
        end = monotonic()
        self._due = end + max(LEAST_SECONDS, WORK_PER_SAVE * (end - start))


class _KeptStage(Stage[State]):
    def __init__(self, checkpoint: Checkpoint, slot: int, name: str, saved: State | None) -> None:
        super().__init__(saved)
        self._checkpoint, self._slot, self._name = checkpoint, slot, name

    def reach(self, state: State) -> None:
        self.saved = None  # makes room
        self._checkpoint.enter(self._slot, self._name, state)


def _read(path: FilePath) -> dict[str, Any]:
    try:
        with open_archive(path, "checkpoint") as archive:
            document = archive.document()
            check_version(path, document, FORMAT, VERSION, "checkpoint")
            with entries_checked(path):
                content = {name: document[name] for name in ("fit", "random", "stages", "milestones", "result")}
                content["fit"] = {name: document["fit"][name] for name in ("facts", "stamp", "checksums")}
                return unpack(content, archive)
    except ValueError as error:
        raise ValueError(f"{error}. To start the fit again, delete that file or choose another folder.") from error
