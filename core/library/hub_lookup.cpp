// Finds out what a repository on the hub contains, without downloading its weights.
#include "library/describe.h"
#include "library/find_outline.h"
#include "model/config.h"
#include "model/quantisation_config.h"
#include "plain_text.h"
#include "weight_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>

namespace kvscope {
namespace {

using namespace library;

// Returns false only if the name shows an unsupported type: false for "TQ2_0", but true for "Q4_K_L" and "Q4".
bool mayBeRun(std::string_view type) {
    type.remove_prefix(type.starts_with("UD-") ? 3 : 0);
    for (int index = 0; index < ggufTypeCount; ++index) {
        if (const std::string_view known = factsOf(static_cast<WeightType>(index)).name;
            type.starts_with(known) || known.starts_with(type)) {
            return true;
        }
    }
    // These name mixes: Q8_K_XL has Q8_0 and floats.
    return type.starts_with("Q8_K") || type == "IQ2_M" || type == "IQ3_XS" || type == "IQ3_M";
}

class LookUp {
public:
    LookUp(const hub::Settings& settings, hub::HubName name, const std::stop_token& stop)
        : name_(std::move(name)), cache_(settings, name_.id),
          remote_(settings, name_.id, "main", [stop] { throwIfCancelled(stop); }), stop_(stop) {}

    HubModel run() && {
        try {
            listChoices();
            if (model_.choices[model_.preferred].format == ModelFormat::Gguf) {
                inspectGguf();
            } else {
                inspectFolder();
            }
            shareFindings();
        } catch (const hub::AccessError& error) {
            model_.access = error.cause == hub::AccessError::Cause::Gated ? HubAccess::Gated : HubAccess::Missing;
            model_.advice = tidied(error.what());
        } catch (const hub::NetworkError& error) {
            throw Error("Cannot look up {}: {}.", name_.id, error.what());
        }
        for (LibraryEntry& entry : model_.choices) {
            if (entry.support == Support::Unknown && entry.reason.empty()) {
                entry.reason = model_.advice.empty() ? "Its header has not been read." : model_.advice;
            }
            tidyText(entry);
        }
        return std::move(model_);
    }

    ModelOutline outline() && {
        try {
            listChoices();
            const LibraryEntry& entry = model_.choices[model_.preferred];
            ModelOutline found = entry.format == ModelFormat::Gguf ? outlineGguf() : outlineFolder();
            found.name = entry.name;
            return found;
        } catch (const hub::NetworkError& error) {
            throw Error("Cannot look up {}: {}.", name_.id, error.what());
        }
    }

private:
    void listChoices() {
        const auto listing = remote_.list();
        if (listing) {
            files_ = *listing;
        } else {
            askByName();
        }
        variants_ = hub::ggufVariantsIn(files_);
        LibraryEntry folder = entryForFiles(files_);
        if (folder.sizeBytes > 0 || variants_.empty()) {
            folder.name = folder.source = name_.id;
            addChoice(std::move(folder), "");
        }
        const std::size_t firstVariant = model_.choices.size();
        for (const hub::GgufVariant& variant : variants_) {
            LibraryEntry entry = entryForVariant(name_.id, variant);
            if (!listing) {
                entry.source = hub::HubName{name_.id, variant.file}.text();
            }
            if (!variant.whole || !mayBeRun(variant.type)) {
                entry.support = Support::No;
                entry.reason = variant.whole ? fmt::format("KVScope does not run the type {}.", variant.type)
                                             : "The repository lacks one of its parts.";
            }
            addChoice(std::move(entry), variant.file);
        }
        if (!name_.choice.empty() || firstVariant == 0) {
            model_.preferred = firstVariant + preferredVariant();
        }
    }

    std::size_t preferredVariant() const {
        const auto matches =
            name_.choice.empty() ? hub::bestMatches(variants_, "") : std::vector{hub::chooseGguf(variants_, name_)};
        const auto isPreferred = [&](const hub::GgufVariant& variant) {
            return matches.empty() ? variant.whole && mayBeRun(variant.type) : variant.file == matches.front().file;
        };
        const auto found = std::ranges::find_if(variants_, isPreferred);
        return found != variants_.end() ? found - variants_.begin() : 0;
    }

    // A server with no listing is asked for the files that a download would ask for.
    void askByName() {
        const auto has = [&](const std::string& name) {
            const auto file = files_.contains(name) ? std::nullopt : remote_.describe(name);
            if (file) {
                files_[name] = std::min(file->sizeBytes.value_or(0), hub::largestFileBytes);
            }
            return files_.contains(name);
        };
        if (name_.choice.empty() && !askForFolder(has)) {
            return;
        }
        const auto names = hub::hasGgufExtension(name_.choice) ? std::vector{name_.choice} : hub::usualGgufNames(name_);
        const auto hasParts = [&](const std::string& file) { return std::ranges::all_of(hub::ggufPartsOf(file), has); };
        if (std::ranges::none_of(names, hasParts) && files_.empty()) {
            throw name_.choice.empty() ? remote_.notFound() : remote_.noListing(name_.choice);
        }
    }

    std::optional<std::string> askForFolder(const std::function<bool(const std::string&)>& has) {
        return hub::askForModelFiles(ModelFiles::All, {has, [&](const std::string& name) { return textOf(name); },
                                                       [&](const std::string&) { return files_; }});
    }

    std::string textOf(const std::string& name) {
        constexpr std::size_t mostBytes = 64 << 20;
        return remote_.read(name, 0, mostBytes);
    }

    void addChoice(LibraryEntry entry, const std::string& ggufFile) {
        throwIfCancelled(stop_);
        for (const hub::UnfinishedDownload& download : cache_.unfinishedDownloads()) {
            if (download.ggufFile == ggufFile) {
                entry.presence = Presence::Partial;
                entry.downloadedBytes = download.doneBytes;
            }
        }
        const auto snapshot = ggufFile.empty() ? cache_.findSnapshot(ModelFiles::All) : std::nullopt;
        if (const auto path = snapshot           ? snapshot->folder
                              : ggufFile.empty() ? std::nullopt
                                                 : cache_.findGguf(ggufFile)) {
            entry.path = *path;
            entry.presence = Presence::Whole;
        }
        model_.choices.push_back(std::move(entry));
    }

    std::string modelOptText() { return files_.contains(modelOptConfigName) ? textOf(modelOptConfigName) : ""; }

    Json parseConfigs(const std::string& configText, const std::string& modelOpt, const std::string& source) const {
        Json config = parseConfigJson(configText, source);
        if (!modelOpt.empty()) {
            addModelOptSettings(config, parseConfigJson(modelOpt, modelOptConfigName + (" of " + name_.id)));
        }
        return config;
    }

    const hub::GgufVariant& chosenVariant() const {
        return variants_[model_.preferred - (model_.choices.size() - variants_.size())];
    }

    ModelOutline outlineFolder() {
        if (model_.choices[model_.preferred].format == ModelFormat::Adapter) {
            refuseToOutlineAdapter(name_.id, parseJson(textOf(hub::adapterConfigName), name_.id));
        }
        if (!files_.contains("config.json")) {
            throw hub::lackOf(name_.id, "config.json");
        }
        const std::string source = "config.json of " + name_.id;
        const std::string config = textOf("config.json");
        return outlineFromConfig(parseConfigs(config, modelOptText(), source), source);
    }

    ModelOutline outlineGguf() {
        if (!chosenVariant().whole) {
            throw Error("{} lacks one of the parts of {}. Choose another of its files.", name_.id,
                        chosenVariant().file);
        }
        std::deque<std::string> starts;  // the headers point into them
        std::vector<GgufHeader> headers;
        for (const std::string& part : hub::ggufPartsOf(chosenVariant().file)) {
            const std::string& start = starts.emplace_back(remote_.readGgufHeader(part, files_[part]));
            headers.emplace_back(std::as_bytes(std::span(start)), part);
        }
        return outlineFromGguf(headers);
    }

    // Requests are made outside `judge`, because a server failure does not mean that the model is unsupported.
    void inspectFolder() {
        LibraryEntry& entry = model_.choices[model_.preferred];
        const bool isAdapter = entry.format == ModelFormat::Adapter;
        const std::string configName = isAdapter ? hub::adapterConfigName : "config.json";
        const std::string config = files_.contains(configName) ? textOf(configName) : "";
        const std::string modelOpt = isAdapter ? "" : modelOptText();
        const auto lacking = askForFolder([&](const std::string& name) { return files_.contains(name); });
        judge(entry, [&] {
            if (const std::string source = configName + " of " + name_.id; files_.contains(configName)) {
                (isAdapter ? readAdapterConfig : readConfig)(entry, parseConfigs(config, modelOpt, source), source);
            }
            if (lacking) {
                throw hub::lackOf(name_.id, *lacking);
            }
        });
        if (isAdapter && entry.support == Support::Yes) {
            entry.support = Support::Unknown;
            entry.reason = "An adapter is checked once it is downloaded, and against its base when it is loaded.";
        }
    }

    void inspectGguf() {
        LibraryEntry& entry = model_.choices[model_.preferred];
        const hub::GgufVariant& variant = chosenVariant();
        if (variant.whole) {
            const std::string start = remote_.readGgufHeader(variant.file, files_[variant.file]);
            entry.reason.clear();
            judge(entry, [&] { readHeader(entry, GgufHeader(std::as_bytes(std::span(start)), variant.file)); });
        }
    }

    // A repository's files are nearly always one model in several types, so the findings for one apply to all.
    void shareFindings() {
        const LibraryEntry inspected = model_.choices[model_.preferred];
        for (LibraryEntry& entry : model_.choices) {
            entry.family = inspected.family;
            entry.cacheBytes = inspected.cacheBytes;
            entry.sparseParts = inspected.sparseParts;
        }
    }

    hub::HubName name_;
    hub::ModelCache cache_;
    hub::RemoteModel remote_;
    std::stop_token stop_;
    hub::Listing files_;
    std::vector<hub::GgufVariant> variants_;  // these correspond to the last entries of `model_.choices`
    HubModel model_;
};

hub::Settings settingsToLookUp(const hub::HubName& name) {
    hub::Settings settings = hub::settingsFromEnvironment();
    settings.longestPause = std::chrono::seconds(10);  // a lookup shows no progress to explain a longer pause
    if (settings.offline) {
        throw Error("Cannot look up {} while HF_HUB_OFFLINE is set. Unset it.", name.id);
    }
    return settings;
}

}  // namespace

HubModel lookUpModel(const std::string& name, const std::stop_token& stop) {
    const hub::HubName hubName = hub::requireHubName(trimmed(name));
    return LookUp(settingsToLookUp(hubName), hubName, stop).run();
}

ModelOutline library::outlineFromHub(const hub::HubName& name, const std::stop_token& stop) {
    return LookUp(settingsToLookUp(name), name, stop).outline();
}

}  // namespace kvscope
