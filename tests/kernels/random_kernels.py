"""Writes random kernels whose addresses, masks, loops and branches mix all that the prover has rules for."""

import importlib.util

SCALARS = ("n", "m", "stride", "big")
HEADER = f"""import triton
import triton.language as tl


@triton.jit(do_not_specialize={list(SCALARS)})
def kernel(x_ptr, y_ptr, table_ptr, out_ptr, {", ".join(SCALARS)}):
    p, q = tl.program_id(0), tl.program_id(1)
    lane, row = tl.arange(0, 4), tl.arange(0, 2)
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def small(self):
        return self.rng.choice(["n", "m", "2", "3", "4", "stride"])

    def integer(self, names, depth=2):
        """Each has a name in it, so that none is a constexpr."""
        rng = self.rng
        if not depth or rng.random() < 0.25:
            return rng.choice(names)
        a, b, c = self.integer(names, depth - 1), self.integer(names, depth - 1), self.small()
        usual = [f"({a} * {c} + {b})", f"({a} + {b})", f"({a} + {c})", f"({a} // {c})", f"({a} % {c})"]
        rare = [
            f"({a} - {b})", f"({c} - {a})", f"({a} * {b})", f"tl.minimum({a}, {c})", f"tl.maximum({a} - {c}, 0)",
            f"tl.where({self.flag(names, 0)}, {a}, {b})", f"({a} & 3)", f"({a} & -2)", f"({a} >> 1)", f"({a} << 1)",
            f"({a} ^ {b})", f"({a} | 1)", f"tl.abs({a} - {c})", f"({a} * big)", f"({a} * big + {b} - {a} * big)",
            f"({a}).to(tl.int64).to(tl.int32)", f"({a} * 50).to(tl.int8).to(tl.int32)", f"(({a} * big) % {c})",
            f"(({a}).to(tl.uint32) % 5).to(tl.int32)", f"({self.flag(names, 0)}).to(tl.int32)", f"({a} * big // big)",
            f"(({a} - {c}) // 2)", f"(({a} - {c}) % 3)",
        ]  # fmt: skip
        return rng.choice(usual if rng.random() < 0.55 else rare)

    def flag(self, names, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.3:
            return f"({self.flag(names, 0)} {rng.choice('&&|^')} {self.flag(names, 0)})"
        sign = rng.choice(["<", "<", "<", "<=", ">=", ">", "==", "!="])
        return f"({self.integer(names, depth)} {sign} {rng.choice([self.small(), rng.choice(names)])})"

    def access(self, names, pointers, depth):
        rng, index = self.rng, self.name()
        across = rng.choice([[], ["lane"], ["lane"], ["lane[None, :]", "row[:, None]"]])
        self.emit(depth, f"{index} = {' + '.join([self.integer(names + across), *across])}")
        guards = [f"({index} < n * m)", f"({index} < n)", f"({index} >= 0)", self.flag(names + across)]
        mask = " & ".join(rng.sample(guards, rng.choice([0, 1, 1, 2, 3]))) or "None"
        offset = rng.choice([index, index, index, f"{index} * stride", f"{rng.choice(names)} * stride + {index}"])
        form = rng.choice(["load", "load", "store", "atomic", "table"])
        other = "" if mask == "None" else f", other={rng.choice([0, 0, -1, 2])}"
        if form == "table":
            names.append(loaded := self.name())
            self.emit(depth, f"{loaded} = tl.load(table_ptr + {index}, mask={mask}{other})")
            if across:
                self.emit(depth, f"{loaded} = tl.{rng.choice(['max', 'min', 'sum'])}({loaded})")
        elif form == "load":
            self.emit(
                depth, f"{(value := self.name())} = tl.load({rng.choice(pointers)} + ({offset}), mask={mask}{other})"
            )
            self.emit(depth, f"tl.store(out_ptr, {f'tl.sum({value})' if across else value})")
        else:
            function = "store" if form == "store" else "atomic_add"
            self.emit(depth, f"tl.{function}({rng.choice(pointers)} + ({offset}), 0.0, mask={mask})")

    def loop(self, names, pointers, depth):
        rng, counter, carried, moving = self.rng, self.name(), self.name(), self.name()
        self.emit(depth, f"{carried} = {self.integer(names, 1)}")
        self.emit(depth, f"{moving} = {rng.choice(pointers)}")
        first, step = rng.choice(["p * 0", "p", "q - 1"]), rng.choice(["1", "2", "m", "q + 1"])
        last = rng.choice(["n", "n + p", f"tl.minimum({rng.choice(names)}, 9)"])
        is_while = rng.random() < 0.3
        if is_while:
            self.emit(depth, f"{counter} = {first}")
        self.emit(
            depth, f"while {counter} < {last}:" if is_while else f"for {counter} in range({first}, {last}, {step}):"
        )
        inner = [*names, counter, counter, carried]
        self.block(inner, [*pointers, moving], depth + 1)
        self.emit(
            depth + 1,
            f"{carried} {rng.choice(['+=', '+=', '-=', '='])} {rng.choice(['m', 'big', self.integer(inner, 1)])}",
        )
        self.emit(depth + 1, f"{moving} += {rng.choice(['1', 'stride', counter])}")
        if is_while:
            self.emit(depth + 1, f"{counter} += {step}")
        names.append(carried)
        pointers.append(moving)

    def branch(self, names, pointers, depth):
        rng, chosen, pointer = self.rng, self.name(), self.name()
        for line in (f"if {self.flag(names)}:", "else:"):
            self.emit(depth, line)
            self.access(list(names), pointers, depth + 1)
            self.emit(depth + 1, f"{chosen} = {self.integer(names, 1)}")
            self.emit(depth + 1, f"{pointer} = {rng.choice(pointers)}")
        names.append(chosen)
        pointers.append(pointer)

    def block(self, names, pointers, depth):
        for _ in range(3 if depth == 1 else 1):
            dice = self.rng.random()
            if dice < 0.35 and depth < 3:
                self.loop(names, pointers, depth)
            elif dice < 0.5:
                self.branch(names, pointers, depth)
            elif dice < 0.65 and depth == 1:
                self.emit(depth, f"if {self.flag(names)}:")
                self.emit(depth + 1, "return")
            self.access(names, pointers, depth)


def random_kernel(rng, path):
    writer = Writer(rng)
    writer.block(["p", "q"], ["x_ptr", "y_ptr"], 1)
    path.write_text(HEADER + "\n".join(writer.lines) + "\n")
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.kernel
