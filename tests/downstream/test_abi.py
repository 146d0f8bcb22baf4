"""Our own ABI only grows, and our declarations of XLA's match its headers."""

import re
from pathlib import Path

import jax.ffi
import pytest
from building import XLA_ABI, assert_statically, declared_functions, run

import cyxla as cx
from cyxla import _runtime
from cyxla.plugins import discovery
from cyxla.signature import ELEMENT_TYPES

HEADER = (Path(cx.get_include()) / "cyxla.h").read_text()

# Add to these three; never change or remove an entry.
EXPORTS = """abi_version call client_describe client_open client_release compile context_create
context_destroy context_input context_output cpu_has cpu_model dtype_name dtype_size
executable_engine executable_release executable_retain executable_serialize execute input
input_count lapack_open lapack_path last_error library_path load load_memory output output_count
pointer_address pointer_create pointer_destroy pointer_error register_function
register_handler register_type serves
version executable_pattern file_array file_close file_count file_entry file_load file_open
file_open_memory"""
OFFSETS = {
    "cyxla_options": "struct_size 0 engine 8 client 16 device 24 threads 32",
    "cyxla_spec": "struct_size 0 name 8 dtype 16 rank 24 shape 32 bytes 40",
    "cyxla_pattern": "struct_size 0 row_count 8 column_count 16 count 24 rows 32 columns 40 "
    "symmetric 48",
    "cyxla_entry": "struct_size 0 name 8 array 16 data 24",
    "cyxla_setting": "struct_size 0 name 8 kind 16 string 24 integer 32 integers 40 real 48",
    "cyxla_client_options": "struct_size 0 settings 8 setting_count 16 platform 24 copy_buffers 32",
    "cyxla_client_info": "struct_size 0 path 8 platform 16 platform_version 24 device_kind 32 "
    "device_count 40 api_version 48 stablehlo_version 56",
}
NUMBERS = """OK 0 INVALID_ARGUMENT 1 OUT_OF_MEMORY 2 IO_ERROR 3 CORRUPT 4 UNSUPPORTED 5 NOT_FOUND 6
PLUGIN_ERROR 7 EXECUTION_FAILED 8 FORKED 9 ENGINE_AUTO 0 ENGINE_DIRECT 1 ENGINE_PJRT 2 BOOL 1 INT8 2
INT16 3 INT32 4 INT64 5 UINT8 6 UINT16 7 UINT32 8 UINT64 9 FLOAT16 10 BFLOAT16 11 FLOAT32 12
FLOAT64 13 COMPLEX64 14 COMPLEX128 15 STRING 0 INTEGER 1 INTEGERS 2 REAL 3 FLAG 4 HANDLER_UNTYPED 1
HANDLER_CALLERS_STACK 2 HANDLER_COMMAND_BUFFER 4 HANDLER_INSTANTIATE 8 HANDLER_PREPARE 16
HANDLER_INITIALIZE 32 HANDLER_RECORD 64 ABI_VERSION 0 GENERIC 0 ARRAYS 1 SCALARS 2 QUAD 3
ARRAYS_LIMIT 5 SCALARS_LIMIT 8 QUAD_LIMIT 256"""


def pairs(text):
    return zip(text.split()[::2], text.split()[1::2], strict=True)


def test_exactly_the_interface_is_exported_and_declared():
    expected = {f"cyxla_{name}" for name in EXPORTS.split()}
    listing = run("nm", "-D", "--defined-only", cx.get_library()).stdout
    assert {line.split()[-1] for line in listing.splitlines()} == expected
    assert declared_functions() == expected
    declarations = (Path(cx.__file__).parent / "capi.pxd").read_text()
    assert set(re.findall(r"(cyxla_\w+)\(", declarations)) == expected


def test_it_needs_only_the_c_library_and_is_small(tmp_path):
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", run("readelf", "-d", cx.get_library()).stdout)
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    run("strip", "-o", tmp_path / "stripped", cx.get_library())
    assert (tmp_path / "stripped").stat().st_size < 300_000


def test_offsets_and_numbers_never_change():
    conditions = [f"CYXLA_{name} == {value}" for name, value in pairs(NUMBERS)]
    conditions += [f"CYXLA_{element.name.upper()} == {element.code}" for element in ELEMENT_TYPES]
    for struct, fields in OFFSETS.items():
        conditions += [f"offsetof({struct}, {name}) == {at}" for name, at in pairs(fields)]
    assert_statically(["cyxla.h"], conditions)
    assert hasattr(_runtime, f"_abi_{_runtime.ABI_VERSION}")


@pytest.mark.parametrize("language", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_the_header_is_strictly_valid(language):
    strict = "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"
    run(*language.split(), *strict, Path(cx.get_include()) / "cyxla.h")


def mirrored(header, ours, theirs):
    """Conditions for every field and slot of our structs whose names follow XLA's."""
    text = run("cc", "-E", "-P", XLA_ABI / "xla_abi" / header).stdout
    text = re.sub(r"union \{([^}]*)\};", r"\1", text)
    conditions = []
    for body, name in re.findall(rf"typedef struct \w* ?\{{([^}}]*)\}} {ours}_([A-Z]\w+);", text):
        for declaration in body.split(";")[:-1]:
            field = re.search(r"\(\*(\w+)\)|(\w+)$|(\w+)\[", declaration.strip())[0].strip("(*)[")
            if field != "functions" and (name, field) != ("Error_GetDetails_Args", "errc"):
                sides = [(f"{prefix}_{name}", field) for prefix in (ours, theirs)]
                conditions.append(" == ".join(f"offsetof({s}, {f})" for s, f in sides))
                conditions.append(" == ".join(f"sizeof((({s} *)0)->{f})" for s, f in sides))
    for name in dict.fromkeys(re.findall(rf"{ours}_(\w+)_slot", text)):
        conditions.append(
            f"offsetof({ours}_Api, functions[{ours}_{name}_slot]) == "
            f"offsetof({theirs}_Api, {theirs}_{name})"
        )
    assert len(conditions) > 100
    return conditions


def test_our_pjrt_declarations_match_the_plugins_header():
    conditions = mirrored("pjrt.h", "pjrt", "PJRT")
    whole = set(re.findall(r"offsetof\(pjrt_(\w+),", "".join(conditions))) - {"Api"}
    conditions += [f"sizeof(pjrt_{name}) == sizeof(PJRT_{name})" for name in whole]
    conditions += [
        "PJRT_OLDEST_MINOR == PJRT_API_MINOR",
        "PJRT_FFI_EXTENSION == PJRT_Extension_Type_FFI",
        "PJRT_GPU_CUSTOM_CALL_EXTENSION == PJRT_Extension_Type_Gpu_Custom_Call",
        "PJRT_BOOL == PJRT_NamedValue_kBool && PJRT_INT64_LIST == PJRT_NamedValue_kInt64List",
        "PJRT_IMMUTABLE_ZERO_COPY == PJRT_HostBufferSemantics_kImmutableZeroCopy",
        "PJRT_RESOURCE_EXHAUSTED == PJRT_Error_Code_RESOURCE_EXHAUSTED",
    ]
    folder = Path(discovery.find("cpu").path).parent / "include"
    assert_statically(["pjrt_c_api.h", "xla_abi/pjrt.h"], conditions, f"-I{folder}")


def test_our_ffi_declarations_match_jaxlibs_header():
    """It is C++ only. Before FFI 0.5 the details of an error were only its message."""
    conditions = mirrored("ffi.h", "xla_ffi", "XLA_FFI")
    conditions.append("XLA_FFI_CALL_FRAME_SIZE == XLA_FFI_CallFrame_STRUCT_SIZE")
    conditions.append(
        "offsetof(xla_ffi_metadata_query, metadata) == "
        "offsetof(XLA_FFI_Metadata_Extension, metadata)"
    )
    names = re.findall(r"XLA_(\w+) = \d+", (XLA_ABI / "xla_abi/ffi.h").read_text())
    conditions += [f"XLA_{n} == +XLA_FFI_DataType_{n}" for n in names if not n.startswith("FFI")]
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    if "CustomOptions" not in header:
        conditions = [c for c in conditions if "CustomOptions" not in c]
    if "GetDetails" not in header:
        conditions = [
            c.replace("XLA_FFI_Error_GetDetails", "XLA_FFI_Error_GetMessage") for c in conditions
        ]
    source = '#include "xla/ffi/api/c_api.h"\n#include <xla_abi/ffi.h>\n'
    source += "".join(f"static_assert({text});\n" for text in conditions)
    folders = f"-I{jax.ffi.include_dir()}", f"-I{XLA_ABI}"
    run("c++", "-std=c++17", "-fsyntax-only", "-w", *folders, "-xc++", "-", input=source)
