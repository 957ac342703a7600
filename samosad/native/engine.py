"""The engine, as Python sees it.

The engine holds weights and nothing of any conversation. The caller owns that: KV pages and
recurrent states are plain buffers, which it may share, copy and save as it likes. Their layout
is the same on every CPU, and changes only with `ARITHMETIC_VERSION`.
"""

import contextlib
import itertools
import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray

from samosad.errors import ModelError, SamosadError
from samosad.native._engine import ffi, lib
from samosad.native.blueprint import Blueprint, Layer, Tensor

ARITHMETIC_VERSION = 1
PAGE_TOKENS = 64
STRIP = 16  # the engine pads a product's rows to this
HUGE_PAGE = 2 << 20

Buffer = mmap.mmap


def allocate(size: int) -> Buffer:
    """Zeroed private memory that goes back to the system as soon as it is dropped."""
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if sys.platform == "linux" and size >= HUGE_PAGE:
        with contextlib.suppress(OSError):  # a kernel built without huge pages
            buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def trim_heap() -> None:
    """Return what malloc holds in reserve to the system."""
    lib.sd_trim_heap()


def share_heap() -> None:
    """Call before any thread starts, or each keeps what it has freed."""
    lib.sd_share_heap()


class EngineError(SamosadError):
    """The engine could not read or allocate, or the weights gave numbers that are not finite."""


class CancelledError(Exception):
    """The call was abandoned because its `Cancel` was set."""


class Cancel:
    """A flag that any thread may set. The engine polls it many times a second."""

    def __init__(self) -> None:
        self.flag = ffi.new("int32_t *")

    def set(self) -> None:
        self.flag[0] = 1

    def is_set(self) -> bool:
        return bool(self.flag[0])


@dataclass(frozen=True)
class Footprint:
    """Bytes of memory."""

    dense: int  # resident weights
    scratch: int  # working memory for a full chunk, and the threads' buffers
    cache_min: int  # the smallest expert cache that runs; 0 for a dense model
    cache_max: int  # every expert
    page: int  # one KV page: PAGE_TOKENS tokens of every attention layer
    state: int  # one recurrent state; 0 for a model that has none
    weights_per_token: int  # read from RAM for each decoded token


@dataclass(frozen=True)
class Stats:
    """Counters run from the engine's creation."""

    progress: int  # rises many times a second while load or forward gets anywhere
    layers_done: int  # of the forward call under way
    cache_bytes: int
    hits: int
    misses: int
    bytes_read: int
    stall_seconds: float  # spent waiting for experts


@cache
def kernel_sets() -> tuple[str, ...]:
    """The kernel sets that this CPU runs and that agree with scalar, best first."""
    expected = lib.sd_kernels_fingerprint(b"scalar")
    sound = []
    for offered in itertools.takewhile(bool, map(lib.sd_kernel_set, itertools.count())):
        name = ffi.string(offered).decode()
        if lib.sd_kernels_fingerprint(offered) == expected:
            sound.append(name)
        else:
            structlog.get_logger().warning("kernel set dropped: it differs from scalar", name=name)
    return tuple(sound)


def _tensor(tensor: Tensor | None) -> dict[str, int]:
    return vars(tensor) if tensor else {}


def _create(blueprint: Blueprint, kernels: str, threads: int, chunk: int) -> Any:
    roles = sorted((f.name for f in fields(Layer)), key=lambda n: getattr(lib, f"SD_{n.upper()}"))
    tensors = [_tensor(getattr(layer, role)) for layer in blueprint.layers for role in roles]
    paths = [ffi.new("char[]", os.fsencode(path)) for path in blueprint.files]
    plan = {
        name: _tensor(value) if value is None or isinstance(value, Tensor) else value
        for name, value in vars(blueprint).items()
    }
    plan["files"], plan["file_count"] = ffi.new("char *[]", paths), len(paths)
    plan["layers"], plan["layer_count"] = ffi.new("sd_tensor[]", tensors), len(blueprint.layers)
    handle = lib.sd_create(ffi.new("sd_blueprint *", plan), kernels.encode(), threads, chunk)
    if not handle:
        raise MemoryError
    return ffi.gc(handle, lib.sd_free)


def _address(buffer: Buffer | None, size: int) -> Any:
    """The caller's reference keeps the buffer mapped; this does not."""
    if not size:
        return ffi.NULL
    if buffer is None or len(buffer) < size:
        raise ValueError(f"a buffer of {size} bytes is needed")
    return ffi.from_buffer(buffer, require_writable=True) + 0


def _flag(cancel: Cancel | None) -> Any:
    return cancel.flag if cancel else ffi.NULL


class Engine:
    """`stats`, `resident_experts` and `set_cache_budget` are for any thread at any time before
    `close`. The rest is for one thread at a time. The GIL is released in every call."""

    footprint: Footprint
    kernels: str
    chunk: int

    def __init__(
        self, blueprint: Blueprint, *, threads: int, chunk: int = 1024, kernels: str | None = None
    ) -> None:
        """Check the blueprint and work out `footprint`. Reads no weights and takes no memory."""
        self.kernels, self.chunk, self._vocab = kernels or kernel_sets()[0], chunk, blueprint.vocab
        routed = (layer.router.rows for layer in blueprint.layers if layer.router)
        self._expert_shape = len(blueprint.layers), max(routed, default=0)
        # A call in another thread holds a reference, so the engine is never freed under it.
        try:
            self._handle = _create(blueprint, self.kernels, threads, chunk)
        except OverflowError:
            raise ModelError(f"{blueprint.files[0]}: a size is out of range") from None
        if problem := self._error():
            raise ModelError(f"{blueprint.files[0]}: {problem}")
        sizes = lib.sd_get_footprint(self._handle)
        self.footprint = Footprint(*(getattr(sizes, f.name) for f in fields(Footprint)))

    def _open(self) -> Any:
        if (handle := self._handle) is None:
            raise EngineError("the engine is closed")
        return handle

    def _error(self) -> str:
        return os.fsdecode(ffi.string(lib.sd_error(self._open())))

    def _check(self, status: int) -> None:
        if status == lib.SD_CANCELLED:
            raise CancelledError
        if status != lib.SD_OK:
            raise EngineError(self._error())

    def load(self, cache_budget: int, cancel: Cancel | None = None) -> None:
        """Read the dense weights and start the threads."""
        self.set_cache_budget(cache_budget)
        self._check(lib.sd_load(self._open(), _flag(cancel)))

    def forward(
        self,
        tokens: Sequence[int],
        position: int,
        pages: Sequence[Buffer],
        state_in: Buffer | None = None,
        state_out: Buffer | None = None,
        *,
        marks: Mapping[int, Buffer] | None = None,
        logits: int = 1,
        cancel: Cancel | None = None,
    ) -> NDArray[np.float32]:
        """Read up to `chunk` tokens, the first at `position`. Return the last `logits` rows.

        `pages` covers positions 0 to the last of these tokens. Only these tokens' places are
        written, and what a page holds beyond them is ignored, so a copy of a page can be
        continued from any position in it.

        `state_in` is the recurrent state at `position` (ignored at 0), and `state_out` gets the
        one at the end. They may be one buffer, which a cancel or an error then leaves useless;
        otherwise `state_in` is only read. `marks` maps positions strictly inside the chunk to
        buffers that get the state there, at no cost but the copy.

        Each call reads every expert it needs once, so long chunks are far cheaper than short.
        """
        sizes = self.footprint
        needed = -(-(position + len(tokens)) // PAGE_TOKENS) if sizes.page else 0
        if len(pages) < needed:
            raise ValueError(f"{needed} pages are needed, not {len(pages)}")
        marked = sorted(marks.items()) if marks and sizes.state else []
        out = np.empty((logits, -(-self._vocab // STRIP) * STRIP), np.float32)
        step = {
            "tokens": ffi.new("int32_t[]", list(tokens)),
            "count": len(tokens),
            "position": position,
            "pages": self._page_table(pages[:needed]),
            "state_in": _address(state_in, sizes.state if position else 0),
            "state_out": _address(state_out, sizes.state),
            "mark_count": len(marked),
            "marks": ffi.new("int32_t[]", [at - position for at, _ in marked]),
            "mark_states": ffi.new("void *[]", [_address(to, sizes.state) for _, to in marked]),
            "logit_rows": logits,
            "logits": ffi.from_buffer("float[]", out),
            "cancel": _flag(cancel),
        }
        self._check(lib.sd_forward(self._open(), ffi.new("sd_step *", step)))
        if not np.isfinite(out).all():
            raise EngineError("the model gave numbers that are not finite: its file is damaged")
        return out[:, : self._vocab]

    def _page_table(self, pages: Sequence[Buffer]) -> Any:
        return ffi.new("void *[]", [_address(page, self.footprint.page) for page in pages])

    def copy_page(self, source: Buffer, target: Buffer, tokens: int) -> None:
        """Copy the first `tokens` positions of a page, and leave no trace of the later ones."""
        size = self.footprint.page
        lib.sd_copy_page(self._open(), _address(source, size), _address(target, size), tokens)

    def set_cache_budget(self, size: int) -> None:
        """Grow or shrink the expert cache, never below `cache_min`. Pages that are not in use go
        back to the system before this returns, and the rest as soon as they are free."""
        lib.sd_set_cache_budget(self._open(), size)

    def warm(self, cancel: Cancel, experts: Sequence[tuple[int, int]] | None = None) -> None:
        """Fill free room in the cache with these (layer, expert) pairs, or with all in turn."""
        layers, each = self._expert_shape
        if experts is None:
            experts = [(layer, expert) for expert in range(each) for layer in range(layers)]
        ids = [layer * each + expert for layer, expert in experts]
        self._check(lib.sd_warm(self._open(), ids, len(ids), cancel.flag))

    def ram_bandwidth(self) -> float:
        """Bytes a second at which the engine's threads can read its dense weights, at best."""
        return float(lib.sd_ram_bandwidth(self._open()))

    def stats(self) -> Stats:
        now = lib.sd_get_stats(self._open())
        counts = {f.name: getattr(now, f.name) for f in fields(Stats)[:-1]}
        return Stats(**counts, stall_seconds=now.stall_nanoseconds / 1e9)

    def resident_experts(self) -> NDArray[np.bool_]:
        """Layers x experts: which are in RAM."""
        held = np.zeros(self._expert_shape, np.bool_)
        lib.sd_resident_experts(self._open(), ffi.from_buffer("uint8_t[]", held))
        return held

    def close(self) -> None:
        """Stop the threads and give all memory back."""
        self._handle = None
