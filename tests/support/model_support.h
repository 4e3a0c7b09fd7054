// The tiny fixture models, their reference logits, and copies of them to break.
#pragma once

#include "engine/engine.h"
#include "support/test_support.h"

#include <map>

namespace kvscope::test {

// "cpu", or what KVSCOPE_TEST_DEVICE names. CTest runs the engine's tests once more on the emulated GPU.
std::string testDevice();

// The worst relative error allowed against Transformers in fp32: 0.01 on the CPU, 0.05 on CUDA.
double tolerance();

inline constexpr double quantisedTolerance = 0.08;

std::filesystem::path modelPath(std::string_view fixture);

// On the test device.
std::unique_ptr<Engine> loadEngine(const std::filesystem::path& folder, EngineOptions options = {});

// With the settings that the capture recorded.
std::unique_ptr<Engine> loadForCapture(const std::filesystem::path& folder, const Capture& capture);

inline const AttentionSpec& attentionOf(const ModelSpec& spec, int layer = 0) {
    return std::get<AttentionSpec>(spec.layers[layer].mixer);
}

inline const DenseSpec& denseOf(const ModelSpec& spec) {
    return std::get<DenseSpec>(spec.layers[0].feedForward);
}

struct Reference {
    explicit Reference(std::string_view fixture);

    std::vector<TokenId> firstTokens(int count) const { return {tokens.begin(), tokens.begin() + count}; }

    std::vector<TokenId> tokens;
    std::vector<float> logits;  // [tokens, fixtureVocabulary]
};

inline constexpr int fixtureVocabulary = 320;

std::vector<float> readNpy(const std::filesystem::path& path);

// Throws an Error if there is a fault.
std::vector<float> logitsOf(Engine& engine, std::span<const TokenId> tokens);

// The largest ‖ours − reference‖ / ‖reference‖ among the rows of `ours`; infinite if one is not finite.
double worstRowError(std::span<const float> ours, std::span<const float> reference, int vocabulary = fixtureVocabulary);

// The same for the record's likeliest tokens alone, against the row of its position.
double topLogitsError(const StepRecord& record, std::span<const float> reference);

// A scratch copy of a fixture.
class ModelCopy : public ScratchFolder {
public:
    explicit ModelCopy(std::string_view fixture) { copyFrom(modelPath(fixture)); }

    // Applies a JSON merge patch, in which null removes a key.
    void patch(std::string_view file, std::string_view mergePatch) const;

    // The tensors of model.safetensors, with their shapes.
    std::map<std::string, Shape> tensorShapes() const;

    // Changes the header of model.safetensors, or the bytes of one of its tensors.
    void editHeader(const std::function<void(Json&)>& edit) const;
    void editTensor(const std::string& name, const std::function<void(std::span<char>)>& edit) const;
};

// Greedy, for exactly this many tokens.
AnswerOptions greedy(int tokens);

// An answer, with all that the engine said on the way.
struct Transcript {
    Transcript(Engine& engine, const Prompt& prompt, const AnswerOptions& options);

    Answer answer;
    std::vector<StepRecord> records;
    std::vector<std::string> notices;
};

}  // namespace kvscope::test
