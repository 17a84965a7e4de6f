"""Says that something could not be compiled, and ran eagerly."""

from triton_san.report.finding import Frame
from triton_san.report.recorder import recorder
from triton_san.report.text import place

_LONGEST_REASON = 300


class UnsupportedGraphError(RuntimeError):
    """A graph whose compiled form could not run without a GPU."""


def note_eager(what: str, frame: Frame | None, error: BaseException) -> None:
    while inner := getattr(error, "inner_exception", None):
        error = inner
    reason = str(error).strip().partition("\n")[0][:_LONGEST_REASON]
    cause = reason if isinstance(error, UnsupportedGraphError) else f"{type(error).__name__}: {reason}"
    recorder.note_unchecked(f"torch.compile ran {what}{f' at {place(frame)}' if frame else ''} eagerly: {cause}")
