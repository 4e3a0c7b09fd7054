// The GGUF models among the files of a repository or a folder, told by their names, and the choice of one.
#pragma once

#include "hub/model_files.h"

#include <vector>

namespace kvscope::hub {

inline constexpr const char* defaultGgufType = "Q4_K_M";

struct GgufVariant {
    std::string file;   // of a split model, the first part
    std::string type;   // as the name has it, in capitals: "Q4_K_M", "UD-Q4_K_XL"; may be empty
    std::string label;  // the type, or the file's name where that would not tell it from the others
    std::uint64_t sizeBytes = 0;
    bool whole = true;  // no part is missing
};

bool hasGgufExtension(std::string_view name);

// The names of all the parts, given that of any one; or the name alone.
std::vector<std::string> ggufPartsOf(const std::string& name);

// Without the extension and the part's number.
std::string ggufStemOf(const std::string& name);

std::string ggufTypeOf(const std::string& name);

// Smallest first. Vision projectors, importance matrices and draft heads for speculative decoding are no models.
std::vector<GgufVariant> ggufVariantsIn(const Listing& files);

// Those whose type or whole name is `choice`, in any case.
std::vector<GgufVariant> exactMatches(const std::vector<GgufVariant>& variants, const std::string& choice);

// The exact matches, else those with `choice` in their names. No choice means the default type, or the only variant.
std::vector<GgufVariant> bestMatches(const std::vector<GgufVariant>& variants, const std::string& choice);

// The one best match. Else it throws an Error that lists what there is.
GgufVariant chooseGguf(const std::vector<GgufVariant>& variants, const HubName& name);

// "Q4_K_M (1.2 GiB), Q8_0 (2.1 GiB)", with `field` for each.
std::string listVariants(const std::vector<GgufVariant>& variants, std::string GgufVariant::* field);

// For a server with no listing: the names that publishers give to such a file.
std::vector<std::string> usualGgufNames(const HubName& name);

}  // namespace kvscope::hub
