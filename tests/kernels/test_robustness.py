"""Launches in awkward circumstances: a broken cache, threads, no source file, the largest tiles and grids."""

import errno
import linecache
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import triton_san
from triton_san.compile import store
from triton_san.report.recorder import recorder

KIND = {"asan": "out-of-bounds", "tsan": "data-race"}[triton_san.active_tool() or "asan"]


def count(out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, offsets)


def counts_right(kernel=None, programs=2):
    """With no kernel given, a new one has to go to the cache on disk."""
    out = torch.zeros(programs * 8, dtype=torch.int32)
    (kernel or triton.jit(count))[(programs,)](out, 8)
    return out.tolist() == list(range(programs * 8))


@pytest.fixture
def cache_hits(tmp_path, monkeypatch):
    hits = []
    monkeypatch.setattr(store, "_spare_root", lambda: tmp_path / "spare")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda cache_hit, **_: hits.append(cache_hit))
    return hits


@pytest.fixture
def unchecked(monkeypatch):
    reasons = []
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    return reasons


@pytest.mark.parametrize("pattern", ["*.so", "*.json", "*.index"])
def test_corrupt_cache_is_mended(cache_hits, tmp_path, pattern):
    assert counts_right()
    (path,) = tmp_path.rglob(pattern)
    data = path.read_bytes()
    for damaged in (data[: len(data) // 2], bytes(len(data)), b"{}"):
        path.write_bytes(damaged)
        assert counts_right()
        (path,) = tmp_path.rglob(pattern)
    assert counts_right() and cache_hits[-4:] == [False, False, False, True]


def test_cache_can_be_moved(cache_hits, tmp_path, monkeypatch):
    assert counts_right()
    monkeypatch.setenv("TRITON_CACHE_DIR", str((tmp_path / "cache").rename(tmp_path / "moved")))
    assert counts_right() and cache_hits == [False, True]


@pytest.mark.parametrize("number, room", [(errno.EROFS, 0), (errno.ENOSPC, 2)])
def test_cache_that_takes_no_more(cache_hits, tmp_path, monkeypatch, number, room):
    write, writes = Path.write_bytes, iter(range(100))

    def write_or_fail(path, data):
        if path.is_relative_to(tmp_path / "cache") and next(writes) >= room:
            write(path, data[:1])
            raise OSError(number, "no")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_or_fail)
    assert counts_right() and not list(tmp_path.rglob("tmp.*"))
    assert counts_right() and cache_hits == [False, True]


def test_threads_compile_and_launch_at_once(cache_hits, found):
    kernel = triton.jit(count)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda programs: counts_right(kernel, programs), range(1, 100)))
    assert found == []


def test_kernel_without_a_file(found, monkeypatch):
    name = '<cell 1: "ü">'
    source = "@triton.jit\ndef clash(zeiger_é):\n    tl.store(zeiger_é + tl.arange(0, 8), tl.program_id(0))\n"
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    names = {"triton": triton, "tl": tl, "__name__": __name__}
    exec(compile(source, name, "exec"), names)
    names["clash"][(2,)](torch.zeros(7 if KIND == "out-of-bounds" else 8, dtype=torch.int32))
    (finding,) = found
    frame = finding.sites[0].stack[0]
    assert (finding.kind, finding.kernel, finding.sites[0].argument) == (KIND, "clash", "zeiger_é")
    assert (frame.file, frame.line, frame.source) == (name, 3, source.splitlines()[2])


def test_interpreter_switch_is_overruled(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TRITON_STORE_BINARY_ONLY", "1")
    assert isinstance(triton.jit(count), triton.JITFunction) and not triton.knobs.compilation.store_binary_only


def test_interpreter_called_by_name_is_noted(unchecked):
    from triton.runtime.interpreter import GridExecutor

    with pytest.raises(TypeError):  # for want of arguments, before it can patch triton.language for good
        GridExecutor(count, ["out_ptr", "BLOCK"], (1,))()
    assert unchecked == ["count ran in Triton's interpreter"]


@triton.jit
def require_even(N: tl.constexpr):
    tl.static_assert(N % 2 == 0)


@triton.jit
def awkward(N: tl.constexpr):
    require_even(N)
    tl.arange(0, N)


def test_swallowed_compile_error_is_noted(unchecked):
    for size in (3, 6):  # a static assertion is the kernel's own refusal, and leaves nothing to check
        with pytest.raises(triton.CompilationError):
            awkward[(1,)](size)
    assert unchecked == ["awkward did not compile: arange's range must be a power of 2"]


@triton.jit
def stray_comma(x_ptr):
    tl.load((x_ptr,))


def test_a_mistake_gets_tritons_own_error(unchecked):
    with pytest.raises(triton.CompilationError) as raised:
        stray_comma[(1,)](torch.zeros(1))
    assert "tuple" in str(raised.value) + unchecked[0] and "block_ptr" not in str(raised.value)


@triton.jit
def largest(x_ptr, out_ptr, sums_ptr):
    offsets = tl.arange(0, 1024)[:, None] * 1024 + tl.arange(0, 1024)[None, :]
    tl.store(sums_ptr + tl.arange(0, 1024), tl.sum(tl.load(x_ptr + offsets), 0))
    flat = tl.arange(0, 1 << 20)
    tl.store(out_ptr + tl.load(x_ptr + flat), flat)


def test_tiles_of_tritons_largest_size(found):
    x = torch.arange(1 << 20).flip(0)
    out, sums = torch.zeros_like(x), torch.zeros(1024, dtype=x.dtype)
    largest[(1,)](x, out, sums)
    assert torch.equal(out, x) and torch.equal(sums, x.view(1024, 1024).sum(0)) and found == []


@pytest.mark.parametrize("grid", [(2**31,), (1, 65536), (1, 1, 65536), (-1, -1)])
def test_grid_past_cudas_limits_is_refused(grid, found):
    with pytest.raises(RuntimeError, match="outside CUDA's limits"):
        triton.jit(count)[grid](torch.zeros(8, dtype=torch.int32), 8)
    [finding] = found
    assert finding.kind == "launch-limit" and "triton.jit(count)[grid]" in finding.sites[0].stack[0].source


@pytest.mark.parametrize("grid", [(-1,), (0, 70000)])
def test_grid_without_programs_runs_nothing(grid, found):
    out = torch.zeros(8, dtype=torch.int32)
    triton.jit(count)[grid](out, 8)
    assert not out.any() and found == []
