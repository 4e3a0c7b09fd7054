#include "support/model_support.h"

#include "error.h"
#include "files.h"
#include "platform/system.h"
#include "protocol/capture.h"
#include "protocol/command.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstring>

namespace kvscope::test {
namespace {

constexpr std::uint64_t largestFixture = 16 << 20;

struct SafetensorsFile {
    explicit SafetensorsFile(const std::filesystem::path& path) {
        const std::string bytes = readFile(path, largestFixture);
        std::uint64_t length = 0;
        std::memcpy(&length, bytes.data(), sizeof length);
        header = Json::parse(bytes.substr(sizeof length, length));
        data = bytes.substr(sizeof length + length);
    }

    // With no padding, so that the tensors come to lie at any address.
    std::string bytes() const {
        const std::string text = header.dump();
        const std::uint64_t length = text.size();
        return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
    }

    Json header;
    std::string data;
};

}  // namespace

std::string testDevice() {
    return environmentVariable("KVSCOPE_TEST_DEVICE").value_or("cpu");
}

double tolerance() {
    return testDevice() == "cpu" ? 0.01 : 0.05;
}

std::filesystem::path modelPath(std::string_view fixture) {
    return fixturePath("models") / fixture;
}

std::unique_ptr<Engine> loadEngine(const std::filesystem::path& folder, EngineOptions options) {
    options.device = options.split.empty() ? testDevice() : "auto";
    options.threads = std::max(options.threads, 1);
    return std::make_unique<Engine>(
        openModel(toUtf8(folder), ModelParts::ChatTemplate, {options.chatTemplate, options.adapter}), options);
}

std::unique_ptr<Engine> loadForCapture(const std::filesystem::path& folder, const Capture& capture) {
    LoadModel load = loadForReplay(capture, toUtf8(folder), {});
    load.options.contextTokens = load.preferredContextTokens;
    return loadEngine(folder, load.options);
}

Reference::Reference(std::string_view fixture)
    : tokens(Json::parse("[" + readFile(modelPath(fixture) / "reference_tokens.txt", largestFixture) + "]")
                 .get<std::vector<TokenId>>()),
      logits(readNpy(modelPath(fixture) / "reference_logits.npy")) {}

std::vector<float> readNpy(const std::filesystem::path& path) {
    const std::string bytes = readFile(path, largestFixture);
    const std::size_t dataStart = bytes.find('\n', 10) + 1;
    std::vector<float> values((bytes.size() - dataStart) / sizeof(float));
    std::memcpy(values.data(), &bytes[dataStart], values.size() * sizeof(float));
    return values;
}

std::vector<float> logitsOf(Engine& engine, std::span<const TokenId> tokens) {
    std::vector<float> logits;
    const auto append = [&logits](std::span<const float> rows) {
        logits.insert(logits.end(), rows.begin(), rows.end());
    };
    if (const auto capture = engine.computeLogits(tokens, append)) {
        throw Error("{}", capture->fault->message);
    }
    return logits;
}

double worstRowError(std::span<const float> ours, std::span<const float> reference, int vocabulary) {
    double worst = ours.empty() || ours.size() > reference.size() ? INFINITY : 0;
    for (std::size_t row = 0; row < ours.size() && std::isfinite(worst); row += vocabulary) {
        double difference = 0;
        double size = 0;
        for (std::size_t i = row; i < row + vocabulary; ++i) {
            difference += std::pow(ours[i] - reference[i], 2);
            size += std::pow(reference[i], 2);
        }
        worst = std::isfinite(difference) ? std::max(worst, std::sqrt(difference / size)) : INFINITY;
    }
    return worst;
}

double topLogitsError(const StepRecord& record, std::span<const float> reference) {
    const auto row =
        reference.subspan(static_cast<std::size_t>(record.position) * fixtureVocabulary, fixtureVocabulary);
    std::vector<float> ours(fixtureVocabulary);
    std::vector<float> theirs(fixtureVocabulary);
    for (const ScoredToken& token : record.generated->top) {
        ours[token.id] = token.logit;
        theirs[token.id] = row[token.id];
    }
    return worstRowError(ours, theirs);
}

void ModelCopy::patch(std::string_view file, std::string_view mergePatch) const {
    Json content = readConfigJson(path() / file);
    content.merge_patch(Json::parse(mergePatch));
    write(file, content.dump());
}

std::map<std::string, Shape> ModelCopy::tensorShapes() const {
    const SafetensorsFile file(path() / "model.safetensors");
    std::map<std::string, Shape> shapes;
    for (const auto& [name, entry] : file.header.items()) {
        if (entry.contains("shape")) {
            shapes[name] = entry["shape"].get<Shape>();
        }
    }
    return shapes;
}

void ModelCopy::editHeader(const std::function<void(Json&)>& edit) const {
    SafetensorsFile file(path() / "model.safetensors");
    edit(file.header);
    write("model.safetensors", file.bytes());
}

void ModelCopy::editTensor(const std::string& name, const std::function<void(std::span<char>)>& edit) const {
    SafetensorsFile file(path() / "model.safetensors");
    const auto [begin, end] = file.header.at(name).at("data_offsets").get<std::array<std::size_t, 2>>();
    edit(std::span(file.data).subspan(begin, end - begin));
    write("model.safetensors", file.bytes());
}

AnswerOptions greedy(int tokens) {
    return {.sampling = {.temperature = 0}, .maxTokens = tokens, .ignoreEos = true};
}

Transcript::Transcript(Engine& engine, const Prompt& prompt, const AnswerOptions& options) {
    answer = engine.generate(prompt, options,
                             {[this](const SharedStepRecord& record) { records.push_back(*record); },
                              [this](const std::string& notice) { notices.push_back(notice); }});
}

}  // namespace kvscope::test
