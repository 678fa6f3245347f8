"""Kernels as machine code that any program can copy to any address and run. That takes no linker."""

import struct

from ops.kernels.compiler import ENTRY_POINT, Recipe, Target, stored_code

_FEATURES = {
    "x86-64-v4": "+avx,+avx512f",
    "x86-64-v3": "+avx",
    "x86-64-v2": "",
}  # that set the vectors' width
LEVELS = {
    name: Target("x86_64-unknown-linux-gnu", name, each) for name, each in _FEATURES.items()
}  # best first

_ALIGNMENT = 64
_SECTION, _SYMBOL, _RELOCATION = (struct.Struct(each) for each in ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_SYMBOLS, _RELOCATIONS, _IS_LOADED = 2, 4, 2  # ELF's types of sections, and a flag
_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32


def image_of(recipes: list[Recipe], target: Target) -> tuple[bytes, list[int]]:
    """The code and its constants, to be placed at a multiple of 64 bytes; and where each kernel begins."""
    image = bytearray()
    entries = [_append(image, stored_code(each.source(target), target, is_movable=True)) for each in recipes]
    return bytes(image), entries


def _append(image: bytearray, elf: bytes) -> int:
    (first,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = [_SECTION.unpack_from(elf, first + at * _SECTION.size) for at in range(count)]
    contents, starts = [elf[each[4] : each[4] + each[5]] for each in sections], {}
    for at, (_, _, flags, *_) in enumerate(sections):
        if flags & _IS_LOADED:
            image += bytes(-len(image) % _ALIGNMENT)
            starts[at] = len(image)
            image += contents[at]

    (table,) = (at for at, each in enumerate(sections) if each[1] == _SYMBOLS)
    names, symbols = contents[sections[table][6]], [*_SYMBOL.iter_unpack(contents[table])]
    for section, entries in zip(sections, contents, strict=True):
        for offset, kind, number, addend in _RELOCATION.iter_unpack(entries * (section[1] == _RELOCATIONS)):
            _, _, _, home, value, _ = symbols[number]
            if kind not in _RELATIVE or home not in starts:
                raise NotImplementedError("a kernel refers to something outside of itself")
            place = starts[section[7]] + offset
            struct.pack_into("<i", image, place, starts[home] + value + addend - place)
    entry = ENTRY_POINT.encode() + b"\0"
    return next(
        starts[home] + value for name, _, _, home, value, _ in symbols if names.startswith(entry, name)
    )
