"""The keys of `Op.attributes`, and what each holds. A test holds the source to these tables.

An operation that came from Triton may carry more, which nothing reads.
"""

# With the names and meanings that they have in MLIR and in Triton's dialects
TRITONS = frozenset(
    """
    N NaN a_elem_type a_type abs allocation.offset asm_string atomic_rmw_op axis b_elem_type b_type callee constraints
    count dim end hex inputPrecision isAsync isSigned isVolatile kind lhs_k_pack maxNumImpreciseAcc message
    noIncrement offset offsets operandSegmentSizes pack packed_element padding partitionNumWarps predicate prefix
    propagateNan redOp reverse rhs_k_pack rounding sem start sym_name sym_visibility symbol tt.num_stages
    tt.warp_specialize unsignedCmp
    """.split()  # noqa: SIM905
)

OURS = {
    # Values
    "value": "of a constant, the bits in every lane; of a table, a tuple of them",
    "bits": "of a view, its `views.View`",
    "name": "of a function, its name in the runtime; of a variable, its name in the source",
    "triton_san.unsigned": "the arithmetic may wrap without being wrong",
    "is_rounded": "the product may not fuse with a sum",
    "is_approximate": "the card computes it with its special function unit",
    "rounds_quotient": "the remainder comes from a rounded quotient, as on NVIDIA's cards",
    "extreme": "the bitcast feeds an atomic minimum or maximum of floats, and says which",
    "routine": "of a product, the runtime's function that computes it",
    "combiner": "of a scatter, the operation that joins lanes with one index",
    "original": "the reduction, scan or gather that a trace of wraps follows",
    # Accesses
    "operation": "its `abi.Operation`",
    "order": "its memory order; of Triton's transposition, the axes",
    "scope": "the programs that its order holds for",
    "volatile": "whether it is",
    "origins": "the tensors that its pointer may come from",
    "owners": "which thread has each lane, from Gluon's layout",
    "observes": "it is an atomic whose result is used",
    "waited": "a loop polls it",
    "judged_only": "nothing uses its results, so a dry run only checks its addresses",
    "traits": "the fields of `abi.SiteTraits` that checks have set",
    "facts": "what the checks keep with its site, to word a fault",
    # Control
    "progress": "of a loop that may wait, the carried values whose change shows that it is getting on",
    "warps": "how many a partition has",
    "awaited": "how many threads a barrier waits for",
    "lines": "the files and line numbers that a block stands for",
    # Claims, and what checks add
    "hint": "such as multiple_of",
    "claims": "what a hint says of each axis",
    "event": "an `abi.Async`, or what happens to a descriptor",
    "size": "the bytes of a descriptor's element, or those that an mbarrier expects",
    "block": "the shape that a descriptor moves",
    "function": "the check's function in the runtime that is notified",
    "words": "constant integers for the runtime's function",
    "source_facts": "the `facts` for a site at which a taint starts",
    "unpadded": "for each lane of a reduction's result, whether all the padding in it was the identity",
    # A program's own buffers
    "buffer": "which one is touched",
    "lanes": "how many elements it has",
    "touch": "whether it is read or written",
    "placement": "where the card's compiler puts it in shared memory",
    "is_for_warps": "the barrier orders only each warp's threads",
    "variable": "the one that holds its contents, until those become values",
    "threads": "how many run a Gluon operation",
    "shared": "for each operand of a Gluon operation, the view that it is, or None",
    "view": "the one that a Gluon operation gives",
    # Printing and debugging
    "style": "how the runtime formats the values",
    "marker": "what Python is told with the values on the tape",
    "urgency": "how soon Python must read the tape",
    "argument": "the variable's position among its function's parameters",
    "numbers": "the constants in a function's source, before any was rounded",
}
