"""Our own part of the command that shows a finding again."""

from triton_san import settings
from triton_san.cards import arch_name
from triton_san.explore.engine.variant import Variant
from triton_san.settings import Settings


def _own_options(variant: Variant, is_tuned: bool) -> list[str]:
    """Those that decide what is found."""
    chosen, usual = settings.current(), Settings()
    flags = {
        "no-cuda": not chosen.cuda,
        "instrument-all": chosen.instrument_all,
        "dry-run": chosen.dry_run,
        "eager": chosen.eager,
    }
    values = {
        "arch": chosen.arch != usual.arch and arch_name(chosen.arch),
        "devices": chosen.devices != usual.devices and str(chosen.devices),
        "fit": ",".join(map(arch_name, chosen.fit)),
        "seed": chosen.seed is not None and str(chosen.seed),
        "enable": ",".join(chosen.enabled),
        "timeout": chosen.timeout and str(chosen.timeout),
        "autotune": is_tuned and not variant.all_configs and "first",
        "input": str(variant),
    }
    words = [word for name, value in values.items() if value for word in (f"--{name}", str(value))]
    return [*(f"--{name}" for name, is_set in flags.items() if is_set), *words]


def own_words(variant: Variant, is_tuned: bool) -> list[str]:
    return ["triton-san", settings.current().subcommand, *_own_options(variant, is_tuned)]
