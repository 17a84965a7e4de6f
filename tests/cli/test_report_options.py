"""The options that choose what is reported, and where."""

import json
import shutil

BOTH = ("python", "pretend.py", "out-of-bounds", "outside-view")


def test_log_file_and_raw(san, folder):
    logged = san("asan", "--log-file", "log", "--sarif", "sarif", *BOTH)
    text = (folder / "log").read_text()
    assert logged.err == "triton-san asan: 1 error, 1 warning in 1 kernel, 1 launch\n"
    assert "error[out-of-bounds]" in text and "SUMMARY: part" in text and "whole" not in text
    assert len(json.loads((folder / "sarif").read_text())["runs"][0]["results"]) == 2
    assert "whole\nSUMMARY: part" in san("asan", "--raw", *BOTH).err


def test_halt_ends_the_whole_command_at_the_first_error(san):
    script = "python pretend.py outside-view out-of-bounds assertion; exec sleep 500"
    run = san("asan", "--halt", "sh", "-c", script)
    assert (run.status, run.out, run.kinds) == (1, "", ["out-of-bounds", "outside-view"])


def test_disable_and_suppressions_are_counted(san, folder):
    (folder / "known").write_text("out-of-bounds:pretend.py:7\noutside-view:other_kernel\n")
    by_file = san("asan", "--suppressions", "known", *BOTH)
    assert (by_file.status, by_file.kinds, by_file.report["suppressed"]) == (0, ["outside-view"], 1)
    by_both = san("asan", "--strict", "--halt", "--disable", "outside-view", "--suppressions", "known", *BOTH)
    assert by_both.status == 0 and "0 errors, 0 warnings, 2 suppressed" in by_both.summary


def test_merge_joins_shards(san):
    for shard, command in (("a", BOTH), ("b", BOTH[:3])):
        san("asan", *command)
        shutil.copy("report.json", shard)
    run = san("merge", "a", "b")
    assert (run.status, run.report["launches"]) == (1, 2) and "happened 2 times" in run.err
    assert {one["kind"]: one["count"] for one in run.report["findings"]} == {"out-of-bounds": 2, "outside-view": 1}


def test_kernel_names_and_comments_on_real_kernels(san, folder):
    kernels = {"in_one": "", "in_two": "", "in_three": "  # triton-san: ignore[out-of-bounds]", "other": ""}
    source = "import sys, torch, triton, triton.language as tl\n"
    for name, comment in kernels.items():
        source += f"@triton.jit\ndef {name}(p):\n    tl.store(p + 1, 1){comment}\n{name}[(1,)](torch.zeros(1))\n"
    (folder / "named.py").write_text(source + "print('llvmlite' in sys.modules)")
    arguments = "asan", "--kernel-name", "in_*", "--kernel-name-exclude", "in_two", "python", "named.py"
    cold, warm = (san(*arguments, env={"TRITON_CACHE_DIR": folder / "cache"}) for _ in range(2))
    for run in (cold, warm):
        assert [finding["kernel"] for finding in run.report["findings"]] == ["in_one"]
        assert "1 suppressed in 2 kernels, 2 launches" in run.summary
    assert (cold.out, warm.out) == ("True\n", "False\n")  # a warm cache spares loading the compiler
