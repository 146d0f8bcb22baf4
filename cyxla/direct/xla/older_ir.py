"""Rewrites the IR of jaxlib's LLVM for llvmlite's, which is older."""

import re

import numpy as np

_DROPPED = re.compile(
    r'"(?:(?:target|tune)-(?:cpu|features)|probe-stack)"="[^"]*"'  # hints of the host
    r"|^!llvm\.linker\.options.*"  # Windows', on which LLVM aborts for another system
    r"|^!llvm\.dbg\.cu = !\{\}"  # empty, but LLVM would warn of it on stderr
    r"|, target_mem\d*: \w+|denormal_fpenv\([^)]*\)"  # attributes newer than llvmlite's LLVM
    r'|(?<=\d), i1 (?:true|false)(?=, !"|\})'  # likewise, a promise about alias scopes
    r'|(?<=!"Debug Info )Version',  # with this flag LLVM aborts on a module that it finds invalid
    re.MULTILINE,
)
_FLOAT_TOKENS = re.compile(
    r'"[^"\n]*"|(?<![\w.%@])(?:(?P<type>float|double)|f0x(?P<bits>[0-9A-F]{16}|[0-9A-F]{8})'
    r"|(?P<number>[-+](?:inf|qnan)|-?\d\.\d+e[-+]\d+))(?![\w.])"
)
_HIGH_PRODUCT = re.compile(
    r"^declare [^@\n]*@llvm\.(?P<sign>[su])mulh\."
    r"(?P<suffix>(?:v(?P<lanes>\d+))?i(?P<bits>\d+))\(.*",
    re.MULTILINE,
)


def _define_high_product(declaration: re.Match[str]) -> str:
    """The upper half of a product of integers, for which older LLVMs have no intrinsic."""
    sign, suffix, lanes, bits = declaration.group("sign", "suffix", "lanes", "bits")
    narrow, wide = (
        f"<{lanes} x i{width}>" if lanes else f"i{width}" for width in (bits, 2 * int(bits))
    )
    shift = f"splat (i{2 * int(bits)} {bits})" if lanes else bits
    extend = "sext" if sign == "s" else "zext"
    return f"""define private {narrow} @llvm.{sign}mulh.{suffix}({narrow} %a, {narrow} %b) {{
      %x = {extend} {narrow} %a to {wide}
      %y = {extend} {narrow} %b to {wide}
      %product = mul {wide} %x, %y
      %shifted = lshr {wide} %product, {shift}
      %high = trunc {wide} %shifted to {narrow}
      ret {narrow} %high
    }}"""


def _with_exact_floats(text: str) -> str:
    """Older LLVMs read a float only as the exact bits of a double. Its type precedes it."""
    narrow = False

    def rewrite(match: re.Match[str]) -> str:
        nonlocal narrow
        if match["type"]:
            narrow = match["type"] == "float"
        if match["bits"]:
            value = np.frombuffer(bytes.fromhex(match["bits"]), f">f{len(match['bits']) // 2}")[0]
        elif match["number"]:
            value = np.array(match["number"].replace("q", ""), np.float32 if narrow else float)
        else:
            return match[0]
        return "0x" + np.array(value, ">f8").tobytes().hex()

    return _FLOAT_TOKENS.sub(rewrite, text)


def translate(text: str) -> str:
    """A module that means the same, or one that llvmlite refuses."""
    text = _HIGH_PRODUCT.sub(_define_high_product, _DROPPED.sub("", text))
    return _with_exact_floats(re.sub(r"@llvm\.(?=[su]mulh\.)", "@", text))
