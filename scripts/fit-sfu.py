"""Measures a GPU's approximate reciprocal and roots, and prints runtime/math/sfu_tables.h.

The hardware evaluates a parabola for each of 128 segments. This finds parabolas that give its result for every one of
the 2^23 mantissas, or fails. Run it on a machine with a GPU, and pass the output through clang-format.
"""

from itertools import product

import numpy as np

SEGMENTS, SHIFT = 128, 17
# For each instruction: the powers of two at which its measured ranges start, and what makes its results integers.
INSTRUCTIONS = {"rcp": ((1,), 2**24), "sqrt": ((1, 2), 2**23), "rsqrt": ((1, 2), 2**24)}


def measure(instruction: str, operands: np.ndarray) -> np.ndarray:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(pointer, TEXT: tl.constexpr):
        pointers = pointer + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(pointers, tl.inline_asm_elementwise(TEXT, "=f,f", [tl.load(pointers)], tl.float32, True, 1))

    values = torch.tensor(operands, dtype=torch.float32, device="cuda")
    kernel[(len(values) // 1024,)](values, f"{instruction}.approx.ftz.f32 $0, $1;")
    return values.double().cpu().numpy()


def short_square(x: np.ndarray) -> np.ndarray:
    """The square of 17 bits, without the partial products that are below 2^19."""
    return sum((x >> bit & 1) * ((1 << 2 * bit >> 19) + (x % (1 << bit) << bit + 1 >> 19)) for bit in range(17))


def fit(results: np.ndarray) -> list[tuple[int, int, int]]:
    """For each segment, `(constant + slope * x + curve * short_square(x)) >> SHIFT` is its result at x."""
    segments = results.astype(np.int64).reshape(SEGMENTS, -1)
    steps = np.arange(0, 1 << 17, (1 << 17) // segments.shape[1])
    terms = np.stack([np.ones_like(steps), steps, short_square(steps)], axis=1)
    parabolas = []
    for number, segment in enumerate(segments):
        known = slice(number == 0, None)  # the hardware treats 1 apart
        nearest = np.rint(np.linalg.lstsq(terms[known], segment[known], rcond=None)[0] * 2**SHIFT).astype(int)
        for change in product((0, 1, -1), (0, 1, -1, 2, -2, 3, -3, 4, -4)):
            slope, curve = nearest[1:] + change
            least = (segment[known] << SHIFT) - terms[known] @ [0, slope, curve]
            if np.ptp(least) < 1 << SHIFT:
                parabolas.append((int(least.max()), int(slope), int(curve)))
                break
        else:
            raise SystemExit(f"no parabola fits segment {number}")
    return parabolas


def main() -> None:
    print("// Written by scripts/fit-sfu.py from an H100's results. See tuned_sfu.h.\n#pragma once\n")
    print("namespace triton_san {\nnamespace {\n")
    print(f"struct Parabolas {{\n  int whole[{SEGMENTS}], fraction[{SEGMENTS}], slope_and_curve[{SEGMENTS}];\n}};\n")
    mantissas = 1 + np.arange(1 << 23) / (1 << 23)
    for name, (starts, scale) in INSTRUCTIONS.items():
        parabolas = fit(measure(name, np.concatenate([start * mantissas for start in starts])) * scale)
        assert all(abs(slope) < 1 << 17 and abs(curve) < 1 << 13 for _, slope, curve in parabolas)
        rows = [
            (constant >> SHIFT, constant % (1 << SHIFT), (slope << 14) + curve % (1 << 14))
            for constant, slope, curve in parabolas
        ]
        columns = ", ".join("{" + ", ".join(map(str, column)) + "}" for column in zip(*rows, strict=True))
        print(f"constexpr Parabolas k{name.title()} = {{{columns}}};\n")
    print("} // namespace\n} // namespace triton_san")


if __name__ == "__main__":
    main()
