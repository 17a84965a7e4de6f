"""Settings in pyproject.toml, and how the command line overrides them."""

import pytest

from triton_san.cli import project
from triton_san.cli.options import build_parser


@pytest.fixture
def parse(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")

    def parse(settings, *arguments, header="[tool.triton-san]\n"):
        if settings is not None:
            (tmp_path / "pyproject.toml").write_text(header + settings)
        arguments = arguments or ("asan", "true")
        parser = build_parser()
        options = parser.parse_args(arguments)
        project.apply(parser, arguments, options)
        return options

    return parse


def test_each_shape_of_option_can_be_set(parse, tmp_path):
    options = parse(
        'strict = true\nraw = false\ncuda = false\nthreads = 3\narch = "sm_80"\nautotune = "first"\n'
        'kernel-name = ["a", "-b"]\ndisable = "false-hint"\njson = "out/report.json"\n'
    )
    assert (options.strict, options.raw, options.cuda, options.threads, options.arch) == (True, False, False, 3, 80)
    assert (options.autotune, options.kernel_names) == ("first", ["a", "-b"])
    assert options.suppressions == [["false-hint", "*"]] and options.json == tmp_path / "out/report.json"


def test_command_line_overrides_key_by_key(parse):
    settings = 'strict = true\nno-cuda = true\nthreads = 3\nseed = 4\nkernel-name = ["a"]\njson = "x"'
    ours = "--no-strict", "--cuda", "--threads=5", "--kernel-name", "b", "--no-json"
    options = parse(settings, "tsan", *ours, "prog", "--seed", "9")
    assert (options.strict, options.cuda, options.threads, options.seed) == (False, True, 5, 4)
    assert (options.kernel_names, options.json) == (["b"], None)


def test_enable_overrides_the_file_s_disable(parse):
    options = parse("disable = ['false-hint', 'deadlock']", "asan", "--enable", "false-hint", "true")
    assert options.suppressions == [["deadlock", "*"]]


def test_merge_takes_only_its_own(parse):
    options = parse("strict = true\nthreads = 3", "merge", "a.json")
    assert options.strict and not hasattr(options, "threads")


def test_sub_table_is_handed_over(parse):
    assert parse("[tool.triton-san.explore]\nsome = [1]").explore_table == {"some": [1]}


@pytest.mark.parametrize(
    "settings, cause",
    [
        ("strcit = true", "unknown key 'strcit'; did you mean 'strict'"),
        ("Kernel_Name = 'a'", "did you mean 'kernel-name'"),
        ("strict = 'yes'", 'strict: expected true or false, not "yes"'),
        ("threads = 0", "threads: expected a whole number from 1"),
        ("threads = true", "threads: expected N, not true"),
        ("threads = [1, 2]", "expected one value"),
        ("json = 3", "expected FILE"),
        ("autotune = 'some'", "expected all or first"),
        ("disable = ['races']", "unknown kind 'races'"),
        ("suppressions = 'absent'", "absent"),
        ("write-baseline = 'b'", "on the command line"),
        ("strict = ", "line 2|end of document"),
        ("seed = " + "[" * 5000, "recursion|nest"),
    ],
    ids=lambda text: text[:20],
)
def test_wrong_setting_is_named(parse, settings, cause):
    with pytest.raises(ValueError, match=f"pyproject.toml: .*({cause})"):
        parse(settings)


def test_misspelt_table_is_refused_and_other_faults_are_not_ours(parse):
    with pytest.raises(ValueError, match="must be spelt"):
        parse("strict = true", header="[tool.triton_san]\n")
    assert not parse("not toml", header="").strict


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_file_is_read_however_it_was_saved(parse, tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_bytes("# café\r\n[tool.triton-san]\r\nstrict = true\r\n".encode(encoding))
    assert parse(None).strict


def test_which_file_is_read(parse, tmp_path):
    (tmp_path / "sub/pyproject.toml").write_text("[project]\ndependencies = ['triton-san']")
    assert parse("seed = 1").seed == 1
    assert parse(None, "asan", "--no-config", "true").seed is None
    (tmp_path / "sub/night.toml").write_text("[tool.triton-san]\nseed = 2")
    assert parse(None, "asan", "--config", "night.toml", "true").seed == 2
    with pytest.raises(ValueError, match="no table"):
        parse(None, "asan", "--config", "pyproject.toml", "true")
    (tmp_path / "sub/.git").mkdir()
    assert parse(None).seed is None
