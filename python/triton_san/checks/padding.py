"""Lanes that a load masked off, which enter a reduction with a value other than its identity."""

from dataclasses import replace

from triton_san.analysis.padding import track_padding
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Tainted, tainted_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.diagnosis.source import without_library
from triton_san.report import kinds
from triton_san.report.finding import Finding

_KIND = kinds.PADDING_IN_REDUCTION.name


def _explain(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    subject = "a reduction counts lanes that a load masked off, and its result"
    help = "give those lanes the identity just before the reduction, as in tl.sum(tl.where(mask, x, 0))"
    finding = tainted_finding(_KIND, launch, fault, subject, [], help)
    return replace(finding, sites=list(map(without_library, finding.sites)))


CHECK = Check(
    kinds=[kinds.PADDING_IN_REDUCTION],
    prepare=lambda kernel, target: track_padding(kernel),
    taints=[
        TaintRule("padding", lambda op, target: "unpadded" in op.attributes, lambda _, op: op.attributes["unpadded"])
    ],
    explainers={"padding": Explainer(Tainted, _explain)},
)
