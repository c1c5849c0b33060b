# SPDX-License-Identifier: LGPL-2.1-or-later
"""joblib's default backend after install(): loky's workers, with tickets in place of its files.

A batch of tasks and its results each travel as one message (see _multiprocessing), inside loky's
own. Their tickets belong to a scope that ends with the call of Parallel, or with its process.

joblib batches short tasks, and a pickle gives all tasks of a batch the same objects. So that none
sees another's writes, a batch with a large array goes as one message for each task, and a small
array that is an argument is copied in the worker.
"""

import copy
import functools
import io
import os
import pickle
import threading
import time
import types
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from joblib.externals.loky.backend import reduction
from joblib.parallel import DEFAULT_BACKEND, LokyBackend, register_parallel_backend

from . import _core
from ._arrays import View
from ._multiprocessing import Sender, install, receive
from ._pack import Packer, Place
from ._pickling import Reducers
from ._region import job, reach, tidying

try:
    import cloudpickle
except ImportError:  # joblib before 1.6 has its own
    from joblib.externals import cloudpickle

# A plain pickle, or the arguments of receive().
_Message: TypeAlias = bytes | tuple[Any, ...]
_CODE = frozenset({type, types.FunctionType, types.CodeType, types.ModuleType})
_SCALARS = frozenset({type(None), bool, int, float, str, np.float64})

# Up to here an array is sent anew with each batch, as loky does.
_REUSED_MIN = 1 << 20
_ORPHAN_SECONDS = 0.5
# It has the second name before joblib 1.5.
_submit = vars(LokyBackend).get("submit") or LokyBackend.apply_async


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    reduce: Callable[[Any], Any]

    def reducer_override(self, x: Any) -> Any:
        reduced = NotImplemented if type(x) in _CODE else self.reduce(x)
        return super().reducer_override(x) if reduced is NotImplemented else reduced


def _is_of_file(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename is not None:
            return True
        array = array.base
    return False


class _Sender(Sender):
    keep_attributes = True
    wants_tensor = Packer.wants_tensor
    # A batch can have thousands of arrays, and up to here they are quicker without tickets.
    inline_max = 16 << 10

    def wants_array(self, array: Any) -> bool:
        return super().wants_array(array) and not _is_of_file(array)

    def reducers(self) -> Reducers:
        return reduction._dispatch_table  # type: ignore[no-any-return]

    def new_pickler(self, file: io.BytesIO) -> pickle.Pickler:
        pickler = _Pickler(file, 5, buffer_callback=self.take_buffer)
        pickler.reduce = self.reduce
        return pickler

    def reduce(self, x: Any) -> Any:
        if issubclass(type(x), np.ndarray) and _is_of_file(x):
            # loky passes it by the file's name, so that workers can write to that.
            return self.leave_out(x)
        if type(x) is np.ndarray and (view := self.view_of(x)) is not None:
            # As with loky. Tasks often get overlapping parts of one array.
            view.alone = True
            return self.leave_out(view)
        return super().reduce(x)


class _Call:
    """What the batches of one call of Parallel have in common."""

    def __init__(self, scope: int, window: int) -> None:
        self.scope, self.window, self.batches = scope, window, 0
        # The pickle of a batch with no tasks, which has the settings for nested calls.
        self.empty = b""
        # The blocks of large arrays in the last few batches. Their Views keep the addresses theirs.
        self.recent: dict[Any, tuple[int, list[View], list[Any], list[Place]]] = {}

    def forget(self) -> None:
        if self.recent:
            oldest = self.batches - self.window
            self.recent = {key: entry for key, entry in self.recent.items() if entry[0] > oldest}

    def end(self) -> None:
        self.window, self.recent = 0, {}


class _TaskSender(_Sender):
    """An array that many tasks get is copied into the region once."""

    def __init__(self, call: _Call) -> None:
        super().__init__(job.handle)
        self.call = call
        # Whether copying each argument would do, to keep tasks apart.
        self.simple = True

    def place_group(self, group: list[View]) -> list[Place]:
        if len(group) == 1 and group[0].nbytes <= _REUSED_MIN:
            return super().place_group(group)
        self.simple = False
        if max(view.nbytes for view in group) <= _REUSED_MIN:
            return super().place_group(group)
        key = tuple((view.address, view.form(view.strides)) for view in group)
        if (entry := self.call.recent.get(key)) is None:
            others, self.blocks = self.blocks, []
            places = super().place_group(group)
            blocks, self.blocks = self.blocks, others
        else:
            _, group, blocks, places = entry
        self.call.recent[key] = self.call.batches, group, blocks, places
        first = len(self.blocks)
        self.blocks += [b.clone() if isinstance(b, _core.Buffer) else b for b in blocks]
        return [(first + index, offset, several, form) for index, offset, several, form in places]


def _message(sender: _Sender, file: io.BytesIO | None, scope: int) -> _Message:
    if file is not None and not sender.places:
        return file.getvalue()
    return sender.message(file, scope).call[1]


def _received(message: _Message) -> Any:
    return pickle.loads(message) if isinstance(message, bytes) else receive(*message)


def _is_private(x: Any) -> bool:
    return not _is_of_file(x) and _core.lockable_at(_core.address_of(x), 1) is None


def _repeated_arrays(tasks: list[Any]) -> set[int]:
    """The ids of the arrays that are arguments more than once, and whose writes are private."""
    _, positional, named = zip(*tasks, strict=True)
    every = [*chain.from_iterable(positional), *chain.from_iterable(map(dict.values, named))]
    ndarray = np.ndarray
    arrays = [x for x in every if type(x) is ndarray]
    ids = list(map(id, arrays))
    by_id = dict(zip(ids, arrays, strict=True))
    return {key for key, uses in Counter(ids).items() if uses > 1 and _is_private(by_id[key])}


def _with_copies(tasks: list[Any], ids: set[int]) -> Iterator[Any]:
    """The tasks, each with its own copy of those arguments."""
    for function, arguments, keywords in tasks:
        values = []
        copies: dict[int, Any] = {}
        for x in (*arguments, *keywords.values()) if keywords else arguments:
            if (key := id(x)) in ids:
                x = copies[key] = copies[key] if key in copies else x.copy("K")
            values.append(x)
        if keywords:
            keywords = dict(zip(keywords, values[len(arguments) :], strict=True))
            del values[len(arguments) :]
        yield function, values, keywords


_empty_batch = functools.lru_cache(1)(pickle.loads)


class _Work:
    """Unpacks only when it is called: loky gives up its workers after an error in unpickling."""

    def __init__(self, region: str, scope: int, empty: bytes, *messages: _Message) -> None:
        self.region, self.scope, self.empty, self.messages = region, scope, empty, messages

    def __call__(self) -> list[Any] | tuple[_Message]:
        batch = _empty_batch(self.empty)
        if len(self.messages) > 1:
            batch.items = (_received(message)[0] for message in self.messages)
        else:
            batch.items = _received(self.messages[0])
            several = len(batch.items) > 1 and not isinstance(self.messages[0], bytes)
            if several and (ids := _repeated_arrays(batch.items)):
                batch.items = _with_copies(batch.items, ids)
        try:
            results: list[Any] = batch()
        finally:
            batch.items = []
        if _SCALARS.issuperset(map(type, results)):
            return results
        sender = _Sender(reach(self.region))
        return (_message(sender, sender.pack(results), self.scope),)


class _Batch:
    """Is packed when loky pickles it, on the one thread that feeds the workers."""

    def __init__(self, batch: Any, call: _Call) -> None:
        self.batch, self.call = batch, call

    def _messages(self, tasks: list[Any]) -> list[_Message]:
        sender = _TaskSender(self.call)
        file = sender.pack(tasks)
        if sender.simple or len(tasks) == 1:
            return [_message(sender, file, self.call.scope)]
        return [self._messages([task])[0] for task in tasks]

    def __reduce__(self) -> tuple[Any, ...]:
        call = self.call
        if not call.empty:
            empty = copy.copy(self.batch)
            empty.items = []
            call.empty = cloudpickle.dumps(empty)
        call.batches += 1
        try:
            return _Work, (job.name, call.scope, call.empty, *self._messages(self.batch.items))
        finally:
            call.forget()


def _end_with(parent: int) -> None:
    direct = os.getppid() == parent  # not through a fork server
    while os.getppid() == parent if direct else os.path.exists(f"/proc/{parent}/exe"):
        time.sleep(_ORPHAN_SECONDS)
    os._exit(1)


def _start_worker(parent: int, initializer: Any, arguments: tuple[Any, ...]) -> None:
    install()
    # loky's workers outlive a killed parent by minutes, and would keep its region.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    if initializer is not None:
        initializer(*arguments)


class Backend(LokyBackend):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._calls = self._scope = 0
        self._calls_lock = threading.RLock()

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        if options:  # After an error, joblib configures it again with none.
            self._options = {**getattr(self, "backend_kwargs", {}), **options}
        options = dict(getattr(self, "_options", {}))
        theirs = options.get("initializer"), options.get("initargs", ())
        options.update(initializer=_start_worker, initargs=(os.getpid(), *theirs))
        # These ask for workers that see each other's writes, or for a pickler of the user's own.
        self._as_loky = options.get("mmap_mode") in ("r+", "w+")
        self._as_loky |= reduction.get_loky_pickler_name() not in ("cloudpickle", "pickle")
        jobs: int = super().configure(n_jobs, parallel, **options)
        self._jobs = jobs
        return jobs

    def start_call(self) -> None:
        with self._calls_lock:
            if not self._calls:
                self._scope = job.handle.open_scope()
            self._calls += 1
            self._call = _Call(self._scope, 4 * self._jobs)

    def stop_call(self) -> None:
        with self._calls_lock:
            self._calls -= 1
            if not self._calls:
                self._call.end()
                with tidying():
                    job.handle.close_scope(self._scope)

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        return _submit(self, func if self._as_loky else _Batch(func, self._call), callback)

    apply_async = submit

    def retrieve_result_callback(self, future: Any) -> Any:
        results = super().retrieve_result_callback(future)
        return _received(results[0]) if type(results) is tuple else results

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self.nesting_level, self.inner_max_num_threads)


# Releases before 1.3 call backends in another way, and keep their own.
if hasattr(LokyBackend, "retrieve_result_callback"):
    register_parallel_backend("cowshm", Backend, make_default=DEFAULT_BACKEND == "loky")
    # Programs name it to get processes, or to pass an option, and not for the sake of its files.
    register_parallel_backend("loky", Backend)
