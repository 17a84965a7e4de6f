"""`--dry-run` on the command line."""


def test_a_wrap_is_found_and_the_last_line_gives_the_peak(san):
    outcome = san("asan", "--dry-run", "--arch", "sm_86", "python", "large.py")
    assert outcome.status == 1 and outcome.kinds == ["integer-overflow"]
    assert "it starts at program (524288, 0, 0)" in outcome.err
    assert outcome.summary.endswith("dry run, with a peak of 32.0 GiB, more than the card's 24.0 GiB")
    assert outcome.report["dry_run"]["peak_bytes"] == 32 << 30


def test_tsan_refuses_it(san):
    outcome = san("tsan", "--dry-run", "python", "large.py", report=False)
    assert outcome.status == 2 and "--dry-run finds no races" in outcome.err
