"""Translate a PTX module into C for runtime.h: its functions, variables and operands.

Every register and local variable gets a place in the thread's frame, `R`. CuPy's kernels do not recurse, so one frame
serves a kernel and all that it calls.
"""

import re

from tests.simulator.instructions import Instruction, width_of

STATIC_SHARED_BYTES = 49_152  # dynamic shared memory starts after these
SPECIAL_REGISTERS = {
    "%laneid": "self->lane",
    "%warpid": "self->warp",
    "%lanemask_lt": "((1u << self->lane) - 1)",
    "WARP_SZ": "32",
    **{f"%tid.{axis}": f"self->tid[{i}]" for i, axis in enumerate("xyz")},
    **{f"%{name}.{axis}": f"{name}[{i}]" for name in ("ntid", "ctaid", "nctaid") for i, axis in enumerate("xyz")},
}

_IGNORED = re.compile(
    r"//.*|^\s*\.(version|target|address_size|file|loc|pragma|maxntid|minnctapersm|noreturn)\b.*", re.M
)
_TOKEN = re.compile(
    r"""\s*(?: (?P<brace>[{}])
             | (?P<label>[\w$]+):(?!:)
             | (?P<header>(?:\.\w+\s+)*\.(?:entry|func)\b[^{;]*;?)
             | (?P<declaration>\.[^;]+);
             | (?P<instruction>[^;]+); )""",
    re.X,
)
_VARIABLE = re.compile(
    r"(?P<qualifiers>(?:\.\w+\s*(?:\d+\s+)?)+)\s(?P<name>[\w$%]+)(?:\[(?P<length>\d*)\])?\s*(?:=(?P<values>.*))?", re.S
)


def translate(ptx):
    """C that exports `launch_NAME(grid, block, arguments)` for each kernel."""
    return Module(ptx).source()


class Module:
    def __init__(self, ptx):
        self._symbols = dict(SPECIAL_REGISTERS)  # C for the value of each name; a variable's value is its address
        self._frame_words, self._shared_bytes = 2, 16  # no shared variable has the null address
        self._lines, self._kernels = [], []
        self._waits, self._in_kernel, self._depth, self._resuming_line = 0, False, 0, None
        for token in _TOKEN.finditer(_IGNORED.sub("", ptx)):
            getattr(self, f"_add_{token.lastgroup}")(token[token.lastgroup])

    def source(self):
        frame_words = _round_up(self._frame_words, 2)  # keeps every frame aligned
        launchers = [
            f"int launch_{name}(u32 *grid, u32 *block, char **given) "
            f"{{ return run_grid({self.identifier(name)}, {frame_words}, grid, block, given); }}"
            for name in self._kernels
        ]
        return "\n".join([*self._lines, *launchers, ""])

    @staticmethod
    def identifier(name):
        return "ptx_" + name.replace("$", "_")

    def operand(self, text):
        """C for the bits of an operand. It can be assigned to if the operand is a register."""
        if text in self._symbols:
            return self._symbols[text]
        if text.startswith("!"):
            return f"!{self.operand(text[1:])}"
        if text.startswith("["):
            return self.operand(text[1:-1])
        if re.fullmatch(r"0[fd][0-9a-f]{8,}", text, re.I):  # the bits of a float
            return f"0x{text[2:]}ull"
        if number := re.fullmatch(r"(-?(?:0x[0-9a-f]+|\d+))U?", text, re.I):
            return f"({number[1]}ull)"
        if "+" in text:
            base, offset = text.split("+")
            return f"({self.operand(base)} + {self.operand(offset)})"
        raise NotImplementedError(f"The simulator lacks the PTX operand {text}")

    def wait(self, state):
        """C that stops the thread until the scheduler releases it."""
        if not self._in_kernel:
            raise NotImplementedError("The simulator cannot wait in a function that was not inlined")
        self._waits += 1
        self._lines[self._resuming_line] += f"if (self->resume == {self._waits}) goto resume_{self._waits};"
        return f"WAIT({state}, {self._waits});"

    def _add_brace(self, brace):
        self._depth += 1 if brace == "{" else -1
        if brace == "{" and self._depth == 1:
            self._resuming_line = len(self._lines)
            self._lines.append("{ u64 *R = self->frame;")
        elif self._depth == 0:
            self._lines.append("}")

    def _add_label(self, label):
        self._lines.append(f"{self.identifier(label)}:;")

    def _add_header(self, header):
        name = re.search(r"\.(?:entry|func)\s*(?:\(.*?\))?\s*([\w$]+)", header, re.S)[1]
        parameters = re.findall(r"\.param[^,)]*\s([\w$]+)", header)  # a function's results come first
        self._in_kernel = ".entry" in header
        signature = ["Thread *self"]
        for place, parameter in enumerate(parameters):
            if self._in_kernel:
                self._symbols[parameter] = f"(u64)arguments[{place}]"
            else:
                self._symbols[parameter] = f"parameter{place}"
                signature.append(f"u64 parameter{place}")
        if self._in_kernel:
            self._kernels.append(name)
        ending = ";" if header.endswith(";") else ""
        self._lines.append(f"static void {self.identifier(name)}({', '.join(signature)}){ending}")

    def _add_declaration(self, declaration):
        if registers := re.fullmatch(r"\.reg\s*\.\w+(.*)", declaration, re.S):
            self._add_registers(registers[1])
            return
        qualifiers, name, length, values = _VARIABLE.fullmatch(declaration).groups()
        width = width_of(re.findall(r"\.([usbf]\d+)", qualifiers)[-1])
        size = _round_up(int(length or 1) * width // 8, 16)
        if ".shared" in qualifiers:  # its addresses are offsets
            self._symbols[name] = str(STATIC_SHARED_BYTES if length == "" else self._shared_bytes)
            self._shared_bytes += size
        elif ".local" in qualifiers or ".param" in qualifiers:
            start = _round_up(self._frame_words, 2)
            self._symbols[name] = f"(u64)(R + {start})"
            self._frame_words = start + size // 8
        else:
            initial = ", ".join(map(self.operand, re.findall(r"[^{},\s]+", values or "0")))
            array = self.identifier(name)
            self._lines.append(f"static _Alignas(16) u{width} {array}[{length or 1}] = {{{initial}}};")
            self._symbols[name] = f"(u64){array}"

    def _add_registers(self, listed):
        """`%r<3>` declares %r0, %r1 and %r2."""
        for stem, count in re.findall(r"([\w%$]+)(?:<(\d+)>)?", listed):
            for suffix in range(int(count)) if count else [""]:
                self._symbols[f"{stem}{suffix}"] = f"R[{self._frame_words}]"
                self._frame_words += 1

    def _add_instruction(self, text):
        guard, opcode, listed = re.fullmatch(r"(?:@(\S+)\s+)?([\w.:]+)(.*)", text, re.S).groups()
        operands = re.findall(r"\{.*?\}|\(.*?\)|[^,]+", "".join(listed.split()))
        code = Instruction(self, opcode, operands).translate()
        self._lines.append(f"if ({self.operand(guard)}) {{ {code} }}" if guard else f"{{ {code} }}")


def _round_up(count, step):
    return -(-count // step) * step
