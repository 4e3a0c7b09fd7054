#include "hub/gguf_variants.h"

#include "error.h"
#include "plain_text.h"
#include "units.h"

#include <algorithm>
#include <array>
#include <set>

namespace kvscope::hub {
namespace {

constexpr std::string_view extension = ".gguf";
constexpr std::string_view partPattern = "-00000-of-00000";
constexpr std::string_view separators = "-./ ";

bool isDigit(char character) {
    return character >= '0' && character <= '9';
}

// Returns the part count in a name such as model-00002-of-00003.gguf, or 0 for any other name.
int partCountOf(std::string_view name) {
    constexpr std::size_t digits = 5;
    if (!hasGgufExtension(name) || name.size() < partPattern.size() + extension.size()) {
        return 0;
    }
    const auto part = name.substr(name.size() - extension.size() - partPattern.size(), partPattern.size());
    const auto fits = [](char given, char pattern) { return pattern == '0' ? isDigit(given) : given == pattern; };
    return std::ranges::equal(part, partPattern, fits) ? std::stoi(std::string(part.substr(part.size() - digits))) : 0;
}

std::string partOf(const std::string& name, int part) {
    const int count = partCountOf(name);
    return count == 0 ? name
                      : fmt::format("{}-{:05}-of-{:05}{}", ggufStemOf(name), part, count,
                                    name.substr(name.size() - extension.size()));
}

std::string withoutFolders(const std::string& name) {
    return name.substr(name.rfind('/') + 1);
}

// `word` must be in upper case.
bool isType(std::string_view word) {
    for (const std::string_view prefix : {"Q", "IQ", "TQ"}) {
        if (const std::size_t digit = prefix.size(); word.starts_with(prefix) && word.size() > digit) {
            return isDigit(word[digit]) && (word.size() == digit + 1 || word[digit + 1] == '_');
        }
    }
    return isOneOf(word, {"F16", "FP16", "BF16", "F32", "FP32", "MXFP4", "MXFP4_MOE", "NVFP4", "F8_E4M3"});
}

std::string spelledOneWay(std::string type) {
    return type == "FP16" || type == "FP32" ? type.erase(1, 1) : type;
}

bool holdsWords(const std::string& name, const std::string& words) {
    const auto isEdge = [&](std::size_t index) {
        return index >= name.size() || name[index] == '_' || separators.find(name[index]) != std::string_view::npos;
    };
    for (std::size_t at = name.find(words); at != std::string::npos; at = name.find(words, at + 1)) {
        if ((at == 0 || isEdge(at - 1)) && isEdge(at + words.size())) {
            return true;
        }
    }
    return false;
}

bool namesAModel(const std::string& name) {
    const std::string file = lowerCased(withoutFolders(name));
    constexpr std::array draftPrefixes{"mtp-", "eagle3-", "dflash-", "dspark-"};
    const bool isDraft =
        std::ranges::any_of(draftPrefixes, [&](const char* prefix) { return file.starts_with(prefix); });
    return hasGgufExtension(file) && !file.starts_with('.') && !isDraft && file.find("mmproj") == std::string::npos &&
           (file.find("imatrix") == std::string::npos || !ggufTypeOf(name).empty());
}

std::vector<GgufVariant> filtered(std::vector<GgufVariant> variants,
                                  const std::function<bool(const GgufVariant&)>& wanted) {
    std::erase_if(variants, std::not_fn(wanted));
    return variants;
}

}  // namespace

bool hasGgufExtension(std::string_view name) {
    return lowerCased(name).ends_with(extension);
}

std::vector<std::string> ggufPartsOf(const std::string& name) {
    std::vector<std::string> parts;
    for (int part = 1; part <= std::max(1, partCountOf(name)); ++part) {
        parts.push_back(partOf(name, part));
    }
    return parts;
}

std::string ggufStemOf(const std::string& name) {
    const std::size_t suffixBytes =
        (hasGgufExtension(name) ? extension.size() : 0) + (partCountOf(name) > 0 ? partPattern.size() : 0);
    return name.substr(0, name.size() - suffixBytes);
}

// The last type in the name counts, since an earlier one may be what it was trained for: gemma-qat-q4_0-Q8_0.gguf.
std::string ggufTypeOf(const std::string& name) {
    const std::string stem = upperCased(ggufStemOf(name));
    std::string type;
    for (std::size_t start = 0; start < stem.size();) {
        const std::string word = stem.substr(start, stem.find_first_of(separators, start) - start);
        if (isType(word)) {
            const bool isDynamic = ("-" + stem.substr(0, start)).ends_with("-UD-");
            type = (isDynamic ? "UD-" : "") + spelledOneWay(word);
            start += word.size() + 1;
        } else {
            start += std::min(word.find('_'), word.size()) + 1;
        }
    }
    return type;
}

std::vector<GgufVariant> ggufVariantsIn(const Listing& files) {
    std::map<std::string, Listing> partsByFirst;
    for (const auto& [name, sizeBytes] : files) {
        // A model that is there both whole and split counts once.
        const bool isRepeat = partCountOf(name) > 0 && files.contains(ggufStemOf(name).append(extension));
        if (namesAModel(name) && !isRepeat) {
            partsByFirst[partOf(name, 1)][name] = sizeBytes;
        }
    }
    std::vector<GgufVariant> variants;
    std::map<std::string, int> typeCounts;
    for (const auto& [first, parts] : partsByFirst) {
        GgufVariant variant{.file = first, .type = ggufTypeOf(first), .whole = std::ssize(parts) >= partCountOf(first)};
        for (const auto& part : parts) {
            variant.sizeBytes += part.second;
        }
        ++typeCounts[variant.type];
        variants.push_back(std::move(variant));
    }
    for (GgufVariant& variant : variants) {
        variant.label = !variant.type.empty() && typeCounts[variant.type] == 1 ? variant.type : variant.file;
    }
    std::ranges::sort(variants, {}, [](const GgufVariant& each) { return std::tie(each.sizeBytes, each.file); });
    return variants;
}

std::vector<GgufVariant> exactMatches(const std::vector<GgufVariant>& variants, const std::string& choice) {
    const std::string stem = lowerCased(ggufStemOf(choice));
    const auto named = filtered(variants, [&](const auto& each) { return lowerCased(ggufStemOf(each.file)) == stem; });
    const std::string type = spelledOneWay(upperCased(choice));
    const auto fits = [&](const GgufVariant& each) {
        return each.type == type || lowerCased(ggufStemOf(withoutFolders(each.file))) == stem;
    };
    return !named.empty() && hasGgufExtension(choice) ? named : filtered(variants, fits);
}

std::vector<GgufVariant> bestMatches(const std::vector<GgufVariant>& variants, const std::string& choice) {
    if (choice.empty()) {
        return variants.size() == 1 ? variants : exactMatches(variants, defaultGgufType);
    }
    const auto exact = exactMatches(variants, choice);
    const auto holdsChoice = [&](const auto& each) { return holdsWords(lowerCased(each.file), lowerCased(choice)); };
    return exact.empty() ? filtered(variants, holdsChoice) : exact;
}

GgufVariant chooseGguf(const std::vector<GgufVariant>& variants, const HubName& name) {
    if (variants.empty()) {
        throw Error("{} has no GGUF files. Leave out \":{}\", or choose a repository that has them: their names often "
                    "end in -GGUF.",
                    name.id, name.choice);
    }
    const auto matches = bestMatches(variants, name.choice);
    if (matches.size() == 1) {
        return matches.front();
    }
    const auto& offered = matches.empty() ? variants : matches;
    const std::string cause = name.choice.empty() ? "several GGUF files"
                              : matches.empty()   ? "no GGUF file for " + name.choice
                                                  : "several GGUF files for " + name.choice;
    throw Error("{} has {}. Choose one of these, as in {}:{}: {}.", name.id, cause, name.id, offered.front().label,
                listVariants(offered, &GgufVariant::label));
}

std::string listVariants(const std::vector<GgufVariant>& variants, std::string GgufVariant::* field) {
    constexpr std::size_t mostListed = 40;
    std::string text;
    for (std::size_t index = 0; index < std::min(variants.size(), mostListed); ++index) {
        text += fmt::format("{}{} ({})", index > 0 ? ", " : "", variants[index].*field,
                            formatBytes(variants[index].sizeBytes));
    }
    return variants.size() > mostListed ? fmt::format("{} and {} more", text, variants.size() - mostListed) : text;
}

std::vector<std::string> usualGgufNames(const HubName& name) {
    constexpr std::string_view suffix = "-gguf";
    std::string model = withoutFolders(name.id);
    if (lowerCased(model).ends_with(suffix)) {
        model.resize(model.size() - suffix.size());
    } else if (name.choice.empty()) {
        return {};
    }
    const std::string type = upperCased(name.choice.empty() ? defaultGgufType : name.choice);
    std::set<std::string> names;
    for (const std::string& ending : {"-" + type, "." + type}) {
        for (const std::string& stem : {model + ending, lowerCased(model) + ending, lowerCased(model + ending)}) {
            names.insert(stem + std::string(extension));
        }
    }
    return {names.begin(), names.end()};
}

}  // namespace kvscope::hub
