#include "library/library.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

namespace kvscope {

std::vector<CatalogueEntry> modelCatalogue() {
    constexpr const char* source = "resources/catalogue.json";
    constexpr std::size_t mostModels = 100;
    constexpr int mostMegabytes = 1'000'000;
    constexpr int mostExperts = 1024;
    constexpr std::uint64_t megabyte = 1'000'000;
    const Json catalogue = parseJson(
#include "catalogue.inc"
        , source);
    std::vector<CatalogueEntry> entries;
    for (const JsonSection& model : JsonSection(catalogue, source).sections("models", mostModels)) {
        const bool isGguf = model.text("source").find(':') != std::string::npos;
        const int megabytes = model.whole("megabytes", 0, 1, mostMegabytes);
        const SparseParts parts{.expertShare =
                                    model.whole("expert_megabytes", 0, 0, megabytes) / static_cast<double>(megabytes),
                                .experts = model.whole("experts", 0, 0, mostExperts),
                                .chosenExperts = model.whole("chosen_experts", 0, 0, mostExperts)};
        entries.push_back({.model = {.name = model.text("name"),
                                     .source = model.text("source"),
                                     .format = isGguf ? ModelFormat::Gguf : ModelFormat::Safetensors,
                                     .weightType = model.text("type"),
                                     .family = model.text("family"),
                                     .sizeBytes = megabytes * megabyte,
                                     .cacheBytes = model.whole("cache_megabytes", 0, 1, mostMegabytes) * megabyte,
                                     .sparseParts = parts,
                                     .support = Support::Yes},
                           .licence = model.text("licence"),
                           .description = model.text("description"),
                           .gated = model.flag("gated", false)});
    }
    return entries;
}

}  // namespace kvscope
