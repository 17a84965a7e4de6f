"""The choice of inputs, with a model of a library in place of a test."""

import ast
import itertools
import math
import textwrap

import pytest

from triton_san import settings
from triton_san.cards import GRID_LIMITS
from triton_san.explore.engine import limits, variant
from triton_san.explore.engine.budget import Budget
from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.parameters import Parameters, substitute
from triton_san.explore.engine.profile import BYTES, GRID, SPAN, LaunchProfile
from triton_san.explore.engine.search import Search
from triton_san.explore.engine.strategy import SearchContext
from triton_san.explore.engine.ties import ParameterUsage
from triton_san.explore.inputs import FAMILIES
from triton_san.explore.runners import source
from triton_san.explore.runners.usage import SourceUsage
from triton_san.report.finding import Finding

CARD = 80 << 30


def parameters(written, *siblings, usage=None, **marker):
    return Parameters(written, [written, *siblings], limits.read_marker(marker), usage)


def fitted(given, text):
    found = given.fit(variant.parse(text))
    return found and str(found)


@pytest.mark.parametrize(
    "text",
    [
        *("n=65", "@input2=sliced,scale=0.25,shape[1]=3,@dry", "@random=256.0", "@dry", "literal[128]=0"),
        "@axis=negative,@context=again,@dtype=float16,@gradient=random,@table1=lowest,@values=ties",
        "@keyword[bias]=None,causal=True,dtype=torch.bfloat16,reduction='sum'",
    ],
)
def test_an_input_survives_as_text(text):
    assert str(variant.parse(text)) == text


@pytest.mark.parametrize(
    "text", ["", "n", "n=", "n=inf", "n=1;ls", "@input=3", "@inputs=sliced", "n=1,,m=2", "@table=3", "n=os.sep"]
)
def test_a_wrong_input_is_refused(text):
    with pytest.raises(ValueError, match=r"expected|needs|can be"):
        variant.parse(text)


def test_numbers_are_found_and_replaced_in_containers():
    given = parameters(
        {"shape": (2, [3, 4]), "options": {"width": 5}, "flag": True, "axis": -1, "scale": 1}, {"scale": 0.1}
    )
    assert list(given.sizes) == ["shape[0]", "shape[1][0]", "shape[1][1]", "options[width]"]
    assert given.floats == {"scale": 1.0}
    changes = variant.parse("shape[1][0]=9,options[width]=6").values
    changed = {name: substitute(name, value, changes) for name, value in given.written.items()}
    assert (changed["shape"], changed["options"], given.written["shape"]) == ((2, [9, 4]), {"width": 6}, (2, [3, 4]))


def test_limits_move_or_forbid_a_change():
    stated = {"n": {"min": 32, "max": 100, "multiple": 16}, "shape": "fixed", "p": {"max": 0.5}}
    given = parameters({"n": 64, "shape": (2, 3), "p": 0.1}, limits=stated, contiguous=True)
    texts = ["n=65", "n=63", "n=1", "n=500", "p=25.6", "shape[0]=3", "@input1=sliced", "@gradient=sliced"]
    assert [fitted(given, text) for text in texts] == ["n=80", "n=48", "n=32", "n=96", "p=0.5", None, None, None]


def test_offsets_keep_rising_and_totals_follow():
    given = parameters({"offsets": [0, 10, 50], "tokens": 50, "parts": [3, 4], "width": 7})
    assert fitted(given, "offsets[1]=65") is None
    assert fitted(given, "offsets[2]=65") == "offsets[2]=65,tokens=65"
    assert fitted(given, "parts[0]=5") == "parts[0]=5,width=9"
    assert fitted(given, "tokens=51") == ""


def test_heads_stay_a_multiple_of_their_groups():
    given = parameters({"num_heads": 8, "num_kv_heads": 2, "head_dim": 64}, {"num_heads": 4, "num_kv_heads": 4})
    assert [fitted(given, text) for text in ("num_heads=1", "num_heads=9", "num_kv_heads=3", "head_dim=167000000")] == [
        "num_heads=1,num_kv_heads=1",
        "num_heads=10",
        "num_heads=12,num_kv_heads=3",
        "head_dim=512",
    ]


def test_sizes_keep_their_ties_to_literals():
    usage = ParameterUsage(shaping={"rows", "total"}, selecting={"kind_of"}, tables=[(0, 5, 17), (0, 30, 100)])
    written = {"rows": 32, "total": 100, "kind_of": 1, "rope_base": 10000, "split": 2}
    given = parameters(written, written | {"kind_of": 2}, usage=usage)
    assert (list(given.sizes), given.doubtful, given.options) == (["rows", "split"], {"split"}, {"kind_of": [1, 2]})
    assert [fitted(given, text) for text in ("rows=18", "rows=17", "rows=0")] == ["rows=18", None, None]


def test_size_stays_above_the_literal_that_divides_it_in_a_shape():
    tree = ast.parse("x = torch.rand(rows, width // 2), torch.ones((width // 8,)); half = rows // 2")
    usage = ParameterUsage(literal_divisors=SourceUsage(list(ast.walk(tree)), {}).literal_divisors())
    given = parameters({"rows": 32, "width": 67}, usage=usage)
    assert [fitted(given, text) for text in ("rows=1,width=1", "width=9")] == ["rows=1,width=8", "width=9"]


def test_narrower_statements_override_wider_ones():
    table = limits.read_table(
        {
            "contiguous": True,
            "limits": {"n": "fixed"},
            "tests": {"ops/test_a.py": {"limits": {"m": "fixed"}, "budget": 5}},
        }
    )
    stated = table.for_test("tests/ops/test_a.py::test_one", [limits.read_marker({"contiguous": False})])
    assert (set(stated.limits), stated.contiguous, stated.budget) == ({"n", "m"}, False, 5)
    assert set(table.for_test("tests/ops/test_b.py::test_one", []).limits) == {"n"}


def functions(text):
    return {node.name: node for node in ast.parse(textwrap.dedent(text)).body}


def test_seeds_and_tolerances_are_known_by_their_use():
    found = functions("""
        def test(a, b, c, d, e, f, g):
            generator = torch.Generator().manual_seed(a + 1)
            x = torch.randn(b, generator=generator)
            bound = 2 * c
            assert (op(x, d) - x).abs().max() < bound
            compare(x, e, size=f)
            np.testing.assert_allclose(op(x), x, g)
        def compare(x, margin, size):
            assert torch.allclose(op(x.view(size)), x, atol=margin)
    """)
    assert source.find_idle(found["test"], found) == {"a", "c", "e", "g"}


def test_statements_are_told_apart_by_what_a_launch_uses():
    (test,) = functions("""
        def test(n):
            x, lengths = torch.randn(n), []
            for i in range(n):
                lengths.append(i)
            expected = reference(x)
            expected.backward(x)
            saved, x.grad = x.grad.clone(), None
            y = op(x, lengths)
            assert_close(y, expected)
    """).values()
    roles = source.find_roles(test, {9}, is_helper=False)
    assert [roles[one].value for one in test.body] == ["prepares"] * 2 + ["aside"] * 3 + ["launches", "aside"]


class Library:
    """One kernel, on a grid of (blocks of tokens, batch * heads), over `copies` float32 tensors."""

    def __init__(self, faults, refuses=lambda **sizes: False, copies=2, **written):
        self.faults, self.refuses, self.copies = faults, refuses, copies
        self.written = {"batch": 2, "tokens": 100, "heads": 4, "width": 64} | written
        self.tried = []

    def run(self, tried, upcoming=()):
        self.tried.append(tried)
        sizes = {name: tried.values.get(name, size) for name, size in self.written.items()}
        if self.refuses(**sizes):
            return Outcome(Verdict.REFUSED, seconds=0.1)
        span, grid = math.prod(sizes.values()), (-(-sizes["tokens"] // 64), sizes["batch"] * sizes["heads"], 1)
        reach = LaunchProfile(1, tiles={"k": (64, 1)}, blocks={64})
        reach.measures = {(SPAN, "k", "x"): span, (BYTES, "k", "x"): 4 * self.copies * span}
        reach.measures |= {(GRID, "k", axis): extent for axis, extent in enumerate(grid)}
        if reach.peak_bytes > CARD:
            reach.moot = set(reach.measures)
            return Outcome(Verdict.STOPPED, reach=reach, seconds=0.1)
        names = [name for name, is_shown in self.faults.items() if is_shown(**sizes)]
        if grid[1] > GRID_LIMITS[1]:
            reach.moot, names = set(reach.measures), ["grid"]
        return Outcome(
            Verdict.RAN, findings=[Finding("assertion", "k", one, []) for one in names], reach=reach, seconds=0.1
        )

    def explore(self, share=1000, memory=None, **marker):
        context = SearchContext(parameters(self.written, **marker), self.run(variant.Variant()).reach, CARD)
        self.search = Search(context, FAMILIES, self.run, lambda finding: True, memory)
        self.search.explore(share, ())
        return {witness.finding.message: witness.variant.values for witness in self.search.witnesses.values()}


def test_growth_reaches_each_wrap_and_the_grids_limit():
    found = Library(
        {
            "batch": lambda batch, tokens, heads, width: (batch - 1) * tokens * heads * width >= 2**31,
            "tokens": lambda batch, tokens, heads, width: (tokens - 1) * heads * width >= 2**31,
        }
    ).explore()
    assert found["tokens"] == {"tokens": 2**23 + 1}
    assert found["grid"] == {"batch": 16384}
    assert len(found["batch"]) == 1


def test_a_batch_that_is_compiled_in_outgrows_the_grid_in_the_second_dry_run():
    library = Library({})
    reach = library.run(variant.Variant()).reach
    reach.constants.add(("batch", "2"))
    usage = ParameterUsage(shapes=[(2, 100, 4, 64)])
    context = SearchContext(parameters(library.written, usage=usage), reach, CARD)
    Search(context, FAMILIES, library.run, lambda finding: True).explore(10, ())
    assert [str(one) for one in library.tried if one.dry][:2] == ["@dry", "batch=16384,@dry"]


def test_sizes_grow_together_when_each_is_capped():
    def refuses(batch, tokens, heads, width):
        return batch > 64 or tokens > 20_000 or heads > 64 or width > 256

    assert "wrap" in Library({"wrap": lambda **sizes: math.prod(sizes.values()) > 2**31}, refuses).explore()


def test_sizes_that_must_be_equal_move_together():
    library = Library({"odd": lambda **sizes: sizes["heads"] == 5}, lambda batch, heads, **_: batch != heads, batch=4)
    assert library.explore()["odd"] == {"batch": 5, "heads": 5}


def test_growth_stays_within_the_card_and_the_limits():
    library = Library({"wrap": lambda **sizes: math.prod(sizes.values()) > 2**31}, copies=12)
    assert "wrap" not in library.explore(limits={"heads": {"max": 16}})
    assert all(outcome.ran for outcome in library.search.outcomes.values())
    assert max(tried.values.get("heads", 0) for tried in library.tried) == 16


def test_a_smaller_budget_tries_the_first_of_the_same_inputs():
    whole, part = Library({}, batch=1, heads=1), Library({}, batch=1, heads=1)
    whole.explore(), part.explore(share=1)
    assert 5 < len(part.tried) < len(whole.tried) and part.tried[:8] == whole.tried[:8]
    assert part.search.not_reached() and not whole.search.not_reached()


def test_sizes_of_one_and_plus_one_come_before_any_dry_run():
    library = Library({})
    library.explore(share=3)
    before = {str(one) for one in itertools.takewhile(lambda one: not one.dry, library.tried)}
    assert before >= {f"{name}={size}" for name, tested in library.written.items() for size in (1, tested + 1)}


def test_an_approximate_result_is_soon_tried_at_aligned_sizes():
    library = Library({})
    context = SearchContext(parameters(library.written), library.run(variant.Variant()).reach, is_approximate=True)
    Search(context, FAMILIES, library.run, lambda finding: True).explore(0.2, ())
    assert str(library.tried[2]) == "tokens=128"


def test_runs_add_up_and_old_findings_come_first():
    faults = {"odd": lambda tokens, **_: tokens == 1}
    whole, first, second = Library(faults), Library(faults), Library(faults)
    whole.explore(), first.explore(share=2)
    assert second.explore(share=2, memory=first.search.memory())["odd"] == {"tokens": 1}
    assert str(second.tried[1]) == "tokens=1"
    fresh = set(second.search.outcomes) - set(first.search.outcomes)
    assert len(fresh) > 10 and not any(second.search.recalled[one].findings for one in second.search.recalled)


def test_memories_are_checked_again_with_time_that_is_left():
    first, later = Library({}), Library({"new": lambda tokens, **_: tokens == 1})
    first.explore()
    assert "new" in later.explore(memory=first.search.memory())


def test_parameter_sets_share_a_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "current", lambda: settings.Settings(run_directory=str(tmp_path)))
    one, another_worker = Budget("test", 60, 10), Budget("test", 60, 10)
    assert one.take(most_rivals=2) == 30 and another_worker.take(None) == 30 / 9
    one.settle(30, spent=10)
    one.pass_over()
    assert another_worker.take(None) == pytest.approx((50 - 30 / 9) / 7)
