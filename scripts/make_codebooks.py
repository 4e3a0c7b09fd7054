"""Writes kernels/codebook_entries.h from the codebooks in the gguf package, which it needs."""

from pathlib import Path

import gguf.quants

TYPES = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
LINE_DIGITS = 100

HEADER = """\
// The codebooks of the IQ1 to IQ3 types, which ggml defines. scripts/make_codebooks.py writes this file.
#pragma once

#include "weight_types.h"

namespace kvscope {{

struct CodebookEntries {{
    int levels[8];
    const char* digits;  // four hexadecimal digits for an entry, whose weights share those bits from the lowest on
}};

// Each weight of an entry names one of the levels. IQ1_M uses IQ1_S's codebook.
// NOLINTNEXTLINE(readability-function-size): it is all data
KVSCOPE_PORTABLE constexpr CodebookEntries codebookEntriesOf(WeightType type) {{
    switch (type) {{
{cases}    default: return {{}};
    }}
}}

}}  // namespace kvscope
"""


def case_of(name: str) -> str:
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    levels = list(kind.grid_map)
    bits = 16 // kind.grid_shape[1]
    digits = "".join(
        f"{sum(levels.index(weight) << bits * place for place, weight in enumerate(entry)):04x}"
        for entry in kind.grid.reshape(kind.grid_shape).tolist()
    )
    lines = "\n".join(f'{" " * 16}"{digits[at : at + LINE_DIGITS]}"' for at in range(0, len(digits), LINE_DIGITS))
    return f"    case WeightType::{name}:\n        return {{{{{', '.join(map(str, levels))}}},\n{lines}}};\n"


def main() -> None:
    path = Path(__file__).parent.parent / "kernels" / "codebook_entries.h"
    path.write_text(HEADER.format(cases="".join(map(case_of, TYPES))))


if __name__ == "__main__":
    main()
