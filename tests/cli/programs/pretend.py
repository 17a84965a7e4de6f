"""Records a launch and a finding of each kind named, as the launcher would, but without importing torch."""

import sys

from triton_san.report.finding import Finding, Frame, Site
from triton_san.report.recorder import recorder


def launch(*kinds, kernel="fill"):
    recorder.count_launch(kernel)
    for kind in kinds:
        site = Site("write", "out_ptr", [0, 0, 0], [Frame(kernel, __file__, 7, 5)])
        if recorder.submit(Finding(kind, kernel, f"a pretended {kind}", [site]), lambda: "whole\nSUMMARY: part\n"):
            recorder.halt()


if __name__ == "__main__":
    launch(*sys.argv[1:])
    print("reached the end")
