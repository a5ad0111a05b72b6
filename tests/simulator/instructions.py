"""C for the PTX instructions that CuPy's kernels use, after NVIDIA's "Parallel Thread Execution ISA".

An instruction that is not here is an error. Approximate ones, such as `ex2.approx`, are computed to full precision.
"""

import re

_TYPE = re.compile(r"[usb](8|16|32|64)|f(16|32|64)|bf16|pred")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED_COMPARISONS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax", "fma": "fma", "sqrt": "sqrt", "ex2": "exp2", "lg2": "log2"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_translators = {}


def width_of(kind):
    """The bits in a PTX type."""
    return 8 if kind == "pred" else int(kind.lstrip("usbf"))


def _is_float(kind):
    return "f" in kind


def _integer_type(kind):
    """The C type that holds the bits of a PTX type."""
    return f"{'s' if kind[0] == 's' else 'u'}{width_of(kind)}"


def _elements(operand):
    """The parts of a vector `{a,b}` or a list `(a,b)`. A plain operand has one."""
    return re.findall(r"[^{}(),]+", operand)


class Instruction:
    """For `add.ftz.f32 d, a, b`, the name is "add", the modifiers are ["ftz", "f32"], and the kind is "f32"."""

    def __init__(self, module, opcode, operands):
        self.module, self.opcode, self.operands = module, opcode, operands
        self.name, *self.modifiers = opcode.split(".")
        self.kinds = [each for each in self.modifiers if _TYPE.fullmatch(each)]
        self.kind = self.kinds[-1] if self.kinds else None

    def translate(self):
        packed_or_carried = any(each.endswith("x2") or each == "cc" for each in self.modifiers)
        if packed_or_carried or self.name not in _translators:
            raise self.unknown()
        code = _translators[self.name](self)
        if mode := self.choice("rm", "rp", "rz"):
            # The operands are in the frame, which the compiler must assume that these calls read and write.
            return f"fesetround(ROUND_{mode}); {code} fesetround(ROUND_rn);"
        return code

    def unknown(self):
        return NotImplementedError(f"The simulator lacks the PTX instruction {self.opcode}")

    def choice(self, *options):
        """The first modifier that is among `options`, or None."""
        return next((each for each in self.modifiers if each in options), None)

    def bits(self, place):
        return self.module.operand(self.operands[place])

    def value(self, place, kind=None):
        kind = kind or self.kind
        if _is_float(kind):
            return self._flushed(f"as_{kind}({self.bits(place)})", kind)
        return f"(({_integer_type(kind)}){self.bits(place)})"

    def sources(self):
        return [self.value(place) for place in range(1, len(self.operands))]

    def address(self, place):
        if any(each.startswith("shared") for each in self.modifiers):
            return f"(shared + (u32){self.bits(place)})"
        return self.bits(place)

    def store(self, value, kind=None, register=None):
        """A statement that puts `value` in a register, by default the first operand."""
        kind, register = kind or self.kind, register or self.operands[0]
        if register == "_":
            return ""
        if kind == "pred":
            bits = f"({value}) & 1"
        elif not _is_float(kind):
            bits = f"({_integer_type(kind)})({value})"
        elif "sat" in self.modifiers:
            bits = f"bits_{kind}({self._flushed(f'__builtin_fmin(__builtin_fmax({value}, 0), 1)', kind)})"
        else:
            bits = f"bits_{kind}({self._flushed(value, kind)})"
        return f"{self.module.operand(register)} = {bits};"

    def meet(self, members, offered):
        """Statements that wait for the lanes in the mask `members`, and publish a value to them."""
        return f"self->members = {members}; self->offered = {offered}; {self.module.wait('AT_WARP_SYNC')}"

    def _flushed(self, value, kind):
        return f"flush_to_zero({value})" if kind == "f32" and "ftz" in self.modifiers else value


def _translates(*names):
    def register(translator):
        _translators.update(dict.fromkeys(names, translator))
        return translator

    return register


# Control


@_translates("ret", "exit")
def _return(op):
    return "return;"


@_translates("trap")
def _trap(op):
    return "trapped = 1; return;"


@_translates("bra")
def _branch(op):
    return f"goto {op.module.identifier(op.operands[0])};"


@_translates("call")
def _call(op):
    (function,) = (each for each in op.operands if not each.startswith("("))
    if function == "__assertfail":
        return _trap(op)
    variables = [op.module.operand(name) for each in op.operands if each != function for name in _elements(each)]
    return f"{op.module.identifier(function)}({', '.join(['self', *variables])});"


# Threads


@_translates("membar", "fence")
def _fence(op):
    return ""  # threads take turns, so every write is seen at once


@_translates("bar", "barrier")
def _barrier(op):
    if "sync" not in op.modifiers or len(op.operands) > 1:
        raise op.unknown()
    return op.meet(op.bits(0), 0) if "warp" in op.modifiers else op.module.wait("AT_BARRIER")


@_translates("shfl")
def _shuffle(op):
    mode, step, limits = op.choice("up", "down", "bfly", "idx"), f"(s32)({op.bits(2)} & 31)", op.bits(3)
    source = {
        "up": f"lane - {step}",
        "down": f"lane + {step}",
        "bfly": f"lane ^ {step}",
        "idx": f"(lane & segment) | ({step} & ~segment)",
    }[mode]
    result, _, flag = op.operands[0].partition("|")
    return f"""{op.meet(op.bits(4), op.bits(1))}
        s32 lane = self->lane, segment = {limits} >> 8 & 31, source = {source};
        s32 edge = (lane & segment) | ({limits} & 31 & ~segment);
        int inside = source {">=" if mode == "up" else "<="} edge;
        {op.store("LANE(inside ? source : lane).published", register=result)}
        {op.store("inside", "pred", flag or "_")}"""


@_translates("vote")
def _vote(op):
    outcomes = {"ballot": "ballot(self)", "any": "ballot(self) != 0", "all": "ballot(self) == self->members"}
    return op.meet(op.bits(2), op.bits(1)) + op.store(outcomes[op.choice(*outcomes)])


# Memory and moves


@_translates("ld")
def _load(op):
    kind = _integer_type(op.kind)
    loads = [op.store(f"cells[{i}]", kind, register) for i, register in enumerate(_elements(op.operands[0]))]
    return f"{kind} *cells = (void *){op.address(1)}; {' '.join(loads)}"


@_translates("st")
def _store(op):
    stores = [f"cells[{i}] = {op.module.operand(each)};" for i, each in enumerate(_elements(op.operands[1]))]
    return f"{_integer_type(op.kind)} *cells = (void *){op.address(0)}; {' '.join(stores)}"


@_translates("atom", "red")
def _atomic(op):
    place = 1 if op.name == "atom" else 0  # `red` has no result
    old = f"as_{op.kind}(old)" if _is_float(op.kind) else "old"
    given = op.value(place + 1)
    updates = {name: f"{old} {_OPERATORS[name]} {given}" for name in ("add", "and", "or", "xor")}
    updates["min"] = f"{old} < {given} ? {old} : {given}"
    updates["max"] = f"{old} > {given} ? {old} : {given}"
    updates["cas"] = f"{old} == {given} ? {op.value(-1)} : {old}"
    updates["exch"] = given
    new = updates[op.choice(*updates)]
    if _is_float(op.kind):
        new = f"bits_{op.kind}({new})"
    kind = _integer_type(op.kind)
    code = f"{kind} *cell = (void *){op.address(place)}, old = *cell; *cell = {new};"
    return code + op.store("old", kind) if op.name == "atom" else code


@_translates("cvta")
def _convert_address(op):
    if "shared" not in op.modifiers:
        return op.store(op.bits(1))
    return op.store(f"{op.bits(1)} {'-' if 'to' in op.modifiers else '+'} (u64)shared")


@_translates("mov")
def _move(op):
    targets, sources = map(_elements, op.operands)
    width = width_of(op.kind) // max(len(targets), len(sources))
    whole = " | ".join(f"(u64)(u{width}){op.module.operand(each)} << {i * width}" for i, each in enumerate(sources))
    if len(targets) == 1:
        return op.store(whole, "pred" if op.kind == "pred" else _integer_type(op.kind), targets[0])
    parts = [op.store(f"whole >> {i * width}", f"u{width}", each) for i, each in enumerate(targets)]
    return f"u64 whole = {op.bits(1)}; {' '.join(parts)}"


@_translates("cvt")
def _convert(op):
    target, source = op.kinds
    value = op.value(1)
    if rounding := op.choice(*_TO_WHOLE):
        value = f"__builtin_{_TO_WHOLE[rounding]}({value})"
    if _is_float(target) or not _is_float(source):
        return op.store(value, target)
    # Where C is undefined, PTX clamps. NaN gives 0, or the top bit if either type has 64 bits.
    width = width_of(target)
    low, high = (-(2 ** (width - 1)), 2 ** (width - 1)) if target[0] == "s" else (0, 2**width)
    for_nan = 2 ** (width - 1) if 64 in (width, width_of(source)) else 0
    return f"""f64 x = {value};
        if (x != x) {{ {op.store(f"{for_nan}ull", target)} }}
        else if (x <= {low}.0) {{ {op.store(f"{low}ull", target)} }}
        else if (x >= {high}.0) {{ {op.store(f"{high - 1}ull", target)} }}
        else {{ {op.store("x", target)} }}"""


# Comparisons


@_translates("setp")
def _compare(op):
    relation, a, b = op.modifiers[0], op.value(1), op.value(2)
    unordered = f"({a} != {a} || {b} != {b})"
    if not _is_float(op.kind):
        test = f"{a} {(_COMPARISONS | _UNSIGNED_COMPARISONS)[relation]} {b}"
    elif relation in ("nan", "num"):
        test = unordered if relation == "nan" else f"!{unordered}"
    elif relation.endswith("u"):
        test = f"{unordered} || {a} {_COMPARISONS[relation[:2]]} {b}"
    else:
        test = f"!{unordered} && {a} {_COMPARISONS[relation]} {b}"
    if joining := op.choice("and", "or", "xor"):
        test = f"({test}) {_OPERATORS[joining]} {op.bits(3)}"
    return op.store(test, "pred")


@_translates("selp")
def _select(op):
    return op.store(f"{op.bits(3)} ? {op.bits(1)} : {op.bits(2)}", _integer_type(op.kind))


# Arithmetic


@_translates("add", "sub", "and", "or", "xor")
def _binary(op):
    return op.store(f" {_OPERATORS[op.name]} ".join(op.sources()))


@_translates("neg", "not")
def _unary(op):
    return op.store(f"{'-' if op.name == 'neg' else '~'}{op.value(1)}")


@_translates("mul", "mad")
def _multiply(op):
    if _is_float(op.kind):
        if op.name == "mad":
            raise op.unknown()
        return _binary(op)
    width = width_of(op.kind)
    double = f"{op.kind[0]}{2 * width}"
    result = f"({double}){op.value(1)} * {op.value(2)}"
    if "hi" in op.modifiers:
        result = f"({result} >> {width})"
    if op.name == "mad":
        result += f" + {op.bits(3)}"
    return op.store(result, double if "wide" in op.modifiers else op.kind)


@_translates("div", "rem")
def _divide(op):
    if _is_float(op.kind):
        return _binary(op)
    # The host would trap on a zero divisor, and in 64 bits on the least integer over -1.
    a, b = op.sources()
    return op.store(f"{b} ? (s128){a} {_OPERATORS[op.name]} {b} : -1")


@_translates(*_FUNCTIONS)
def _function(op):
    a, *others = op.sources()
    if not _is_float(op.kind):
        b = others[0] if others else f"-{a}"  # abs is the larger of a and -a
        return op.store(f"{a} {'<' if op.name == 'min' else '>'} {b} ? {a} : {b}")
    suffix = "f" if op.kind == "f32" else ""
    result = f"__builtin_{_FUNCTIONS[op.name]}{suffix}({', '.join([a, *others])})"
    if "NaN" in op.modifiers:
        result = f'{a} != {a} || {others[0]} != {others[0]} ? __builtin_nan("") : {result}'
    return op.store(result)


@_translates("rcp", "rsqrt")
def _reciprocal(op):
    return op.store(f"1 / {op.value(1)}" if op.name == "rcp" else f"1 / __builtin_sqrt({op.value(1)})")


@_translates("copysign")
def _copy_sign(op):
    return op.store(f"__builtin_copysign({op.value(2)}, {op.value(1)})")


# Bits


@_translates("shl", "shr")
def _shift(op):
    wide, count = "s128" if op.kind[0] == "s" else "u128", op.value(2, "u32")
    return op.store(f"({wide}){op.value(1)} {'<<' if op.name == 'shl' else '>>'} ({count} < 64 ? {count} : 64)")


@_translates("shf")
def _funnel_shift(op):
    low, high, count = op.sources()
    count = f"({count} & 31)" if "wrap" in op.modifiers else f"({count} < 32 ? {count} : 32)"
    both = f"((u64){high} << 32 | {low})"
    return op.store(f"{both} << {count} >> 32" if "l" in op.modifiers else f"{both} >> {count}")


@_translates("popc")
def _count_ones(op):
    return op.store(f"__builtin_popcountll({op.value(1)})")


@_translates("clz", "bfind")
def _leading_zeros(op):
    if op.kind[0] == "s":
        raise op.unknown()
    a, width = op.value(1), width_of(op.kind)
    zeros = f"(__builtin_clzll({a}) - {64 - width})"
    if op.name == "clz":
        return op.store(f"{a} ? {zeros} : {width}")
    found = zeros if "shiftamt" in op.modifiers else f"{width - 1} - {zeros}"
    return op.store(f"{a} ? {found} : -1", "u32")


@_translates("bfe")
def _extract_field(op):
    wide, start, length = f"{op.kind[0]}128", op.value(2, "u8"), op.value(3, "u8")
    at_top = f"({wide})((u128)({op.value(1)} >> {start}) << (128 - {length}))"
    return op.store(f"{length} ? {at_top} >> (128 - {length}) : 0")


@_translates("bfi")
def _insert_field(op):
    start, length = op.value(3, "u8"), op.value(4, "u8")
    field = f"u64 field = (((u128)1 << {length}) - 1) << {start};"
    return field + op.store(f"({op.bits(2)} & ~field) | ((u64){op.bits(1)} << {start} & field)")


@_translates("prmt")
def _permute(op):
    if op.modifiers != ["b32"]:
        raise op.unknown()
    return op.store(f"permute_bytes({', '.join(op.sources())})")
