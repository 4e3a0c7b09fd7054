#include "diagnose/model_checks.h"

#include "cpu/rows.h"
#include "diagnose/padding.h"
#include "error.h"
#include "model/turn_end.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>

namespace kvscope {
namespace {

using Status = DoctorCheck::Status;

std::string firstFewOf(const std::vector<std::string>& items, std::string_view separator) {
    constexpr std::size_t few = 8;
    const auto shown = std::span(items).first(std::min(few, items.size()));
    std::string text = fmt::format("{}", fmt::join(shown, separator));
    return items.size() > few ? fmt::format("{}{}({} more)", text, separator, items.size() - few) : text;
}

std::string labelled(const Model& model, TokenId id) {
    return model.tokenizer && model.tokenizer->hasToken(id) ? fmt::format("{} {:?}", id, model.tokenizer->labelOf(id))
                                                            : std::to_string(id);
}

// Wraps the model's tensors and collects every problem, whereas a load would stop at the first.
class Auditor final : public TensorSource {
public:
    Auditor(TensorSource& tensors, const ProgressCallback& onProgress, const std::stop_token& stop)
        : tensors_(tensors), onProgress_(onProgress), stop_(stop) {}

    bool contains(const std::string& name) const override { return tensors_.contains(name); }

    Tensor get(const std::string& name, const Shape& shape) override {
        const bool isNew = seen.insert(name).second;
        try {
            const Tensor tensor = tensors_.get(name, shape);
            if (isNew) {
                scan(name, tensor);
            }
            return tensor;
        } catch (const Error& error) {
            if (isNew) {
                problems.emplace_back(error.what());
            }
            standIn_.assign(shape.size() == 1 ? shape[0] : 0, 0.0F);  // only vectors are read on the host
            return {WeightType::F32, std::as_bytes(std::span(standIn_))};
        }
    }

    std::optional<LowRankUpdate> updateOf(const std::string& module, int rows, int columns) override {
        try {
            const auto update = tensors_.updateOf(module, rows, columns);
            if (update) {
                scan("The adapter's A for " + module, update->down);
                scan("The adapter's B for " + module, update->up);
            }
            return update;
        } catch (const Error& error) {
            problems.emplace_back(error.what());
            return std::nullopt;
        }
    }

    std::set<std::string> seen;
    std::vector<std::string> problems;

private:
    void scan(const std::string& name, const Tensor& tensor) {
        const std::int64_t elements =
            std::ssize(tensor.bytes) / factsOf(tensor.type).blockBytes * factsOf(tensor.type).blockWeights;
        std::vector<float> piece(1 << 14);
        for (std::int64_t first = 0; first < elements; first += std::ssize(piece)) {
            throwIfCancelled(stop_);
            const auto values = std::span(piece).first(std::min(std::ssize(piece), elements - first));
            widenRow(tensor.bytes.data(), tensor.type, first, values);
            if (const auto offset = findBeyond(values, std::numeric_limits<float>::max())) {
                problems.push_back(
                    fmt::format("{} is not finite: element {} is {}. Download or export the weights again.", name,
                                first + *offset, values[*offset]));
                break;
            }
        }
        progress_.doneBytes += tensor.bytes.size();
        if (onProgress_) {
            onProgress_(progress_);
        }
    }

    TensorSource& tensors_;
    const ProgressCallback& onProgress_;
    const std::stop_token& stop_;
    Progress progress_{"Checking the tensors"};
    std::vector<float> standIn_;
};

// The special tokens that the template writes after an answer, up to the next question.
std::vector<TokenId> tokensAfterAnAnswer(const Model& model) {
    constexpr std::string_view answer = "ANSWER";
    constexpr std::string_view question = "QUESTION";
    const std::vector<Message> chat{
        {"user", "Hello"}, {"assistant", std::string(answer)}, {"user", std::string(question)}};
    const std::string text = model.chatTemplate->render(chat).prompt.text;
    const std::size_t start = text.find(answer);
    if (start == std::string::npos) {
        return {};
    }
    std::vector<TokenId> tokens =
        model.tokenizer->encodePrompt({text.substr(start, text.find(question, start) - start)});
    std::erase_if(tokens, [&model](TokenId id) { return !model.tokenizer->isControl(id); });
    return tokens;
}

// Left padding, and a double BOS at the start of the text.
std::vector<std::string> findingsAtStartOf(const Model& model, std::span<const TokenId> tokens) {
    const SpecialIds special = specialIdsOf(model, tokens);
    const int padding = leadingPaddingOf(tokens, special);
    const auto text = tokens.subspan(padding);
    std::vector<std::string> findings;
    if (padding > 0) {
        findings.push_back(
            fmt::format("They start with {} of left padding, {}. A run must hide padding with its attention mask, and "
                        "count position_ids from 0 after it.{}",
                        padding == 1 ? "one token" : fmt::format("{} tokens", padding), labelled(model, tokens[0]),
                        padding == 1 && text[0] == tokens[0]
                            ? " This token is also the BOS, so if the row was not padded, it has one too many."
                            : ""));
    }
    if (leadingRunOf(text) > 1 &&
        (special.begins(text[0]) || (model.tokenizer && model.tokenizer->isControl(text[0])))) {
        findings.push_back(fmt::format("{} with {} twice: a double BOS.",
                                       padding > 0 ? "The text after it starts" : "They start",
                                       labelled(model, text[0])));
    }
    return findings;
}

}  // namespace

DoctorCheck checkTensors(Model& model, const ProgressCallback& onProgress, const std::stop_token& stop) {
    Auditor auditor(*model.tensors, onProgress, stop);
    model.weights = checkWeights(model.spec, auditor);
    model.tensors->requireIntact();
    try {
        model.tensors->requireNoneLeftOver();
    } catch (const Error& error) {
        auditor.problems.emplace_back(error.what());
    }
    if (!auditor.problems.empty()) {
        return {"tensors", Status::Failed, firstFewOf(auditor.problems, "\n")};
    }
    return {"tensors", Status::Ok,
            fmt::format("All {} are there, of the right shape and finite.", auditor.seen.size())};
}

DoctorCheck checkVocabulary(const Model& model) {
    if (!model.tokenizer) {
        return {"tokenizer", Status::Warning, "There is no tokenizer, so the model takes token ids only."};
    }
    const int rows = model.spec.vocabulary;
    std::vector<std::string> pastTheTable;
    bool textReachesThem = false;
    for (TokenId id = rows; id < model.tokenizer->size(); ++id) {
        if (model.tokenizer->hasToken(id)) {
            pastTheTable.push_back(labelled(model, id));
            textReachesThem = textReachesThem || !model.tokenizer->isControl(id);
        }
    }
    if (pastTheTable.empty()) {
        return {"tokenizer", Status::Ok,
                fmt::format("Its {} ids all lie within the embedding table's {} rows.", model.tokenizer->size(), rows)};
    }
    return {"tokenizer", textReachesThem ? Status::Failed : Status::Warning,
            fmt::format("The embedding table has {} rows, and these tokens lie past it: {}. {}", rows,
                        firstFewOf(pastTheTable, ", "),
                        textReachesThem
                            ? "Ordinary text can produce them: use the model's own tokenizer, or resize the table."
                            : "They are special tokens, so a prompt is safe unless its template writes one.")};
}

DoctorCheck checkEndTokens(const Model& model) {
    std::set<TokenId> endTokens(model.generation.endTokens.begin(), model.generation.endTokens.end());
    std::erase_if(endTokens, [&model](TokenId id) { return id >= model.spec.vocabulary; });
    if (endTokens.empty()) {
        return {"eos", Status::Failed,
                "No file names an end token within the table, so answers never end. Set eos_token_id in "
                "generation_config.json."};
    }
    std::vector<std::string> names(endTokens.size());
    std::ranges::transform(endTokens, names.begin(), [&model](TokenId id) { return labelled(model, id); });
    const std::string known = fmt::format("Answers end at {}.", firstFewOf(names, ", "));
    if (!model.chatTemplate) {
        return {"eos", Status::Ok, known + " There is no chat template to check that against."};
    }
    const std::vector<TokenId> written = tokensAfterAnAnswer(model);
    // Where an answer has several messages, the token that ends one is rightly no end token.
    const AnswerFormat format = answerFormatOf(model);
    const bool endsMessage = !written.empty() && format.isMarkerToken(written.front());
    if (endsMessage && !format.endTokens().empty()) {
        return {"eos", Status::Ok,
                fmt::format("{} The template's {} ends a message, and the answer goes on after it.", known,
                            labelled(model, written.front()))};
    }
    if (written.empty()) {
        return {"eos", Status::Warning, known + " The template writes no special token after an answer."};
    }
    if (!endTokens.contains(written.front())) {
        return {"eos", Status::Failed,
                fmt::format("{} The template ends a turn with {}, so answers will run on. Add it to eos_token_id in "
                            "generation_config.json.",
                            known, labelled(model, written.front()))};
    }
    return {"eos", Status::Ok,
            fmt::format("{} The template ends a turn with {}.", known, labelled(model, written.front()))};
}

DoctorCheck checkBeginToken(const Model& model) {
    if (!model.chatTemplate) {
        return {"bos", Status::Skipped, "There is no chat template."};
    }
    const Tokenizer& tokenizer = *model.tokenizer;
    const std::vector<Message> chat{{"user", "Hello"}};
    const std::vector<TokenId> prompt = tokenizer.encodePrompt(model.chatTemplate->render(chat).prompt);
    if (prompt.size() > 1 && prompt[0] == prompt[1] && tokenizer.isControl(prompt[0])) {
        return {"bos", Status::Failed,
                fmt::format("The template starts with {} twice. Take one out of it.", labelled(model, prompt[0]))};
    }
    const std::vector<TokenId> completion = tokenizer.encodeCompletion("Hello");
    const bool tokenizerAddsOne = completion.size() > tokenizer.encode("Hello").size();
    if (tokenizerAddsOne && !prompt.empty() && prompt[0] == completion[0]) {
        return {
            "bos", Status::Warning,
            fmt::format("The template writes {}, and the tokenizer is set to add it too. KVScope sends one. Code that "
                        "tokenizes the rendered text gets a double BOS unless it passes add_special_tokens=False.",
                        labelled(model, prompt[0]))};
    }
    return {"bos", Status::Ok, "A chat does not start with a double BOS."};
}

DoctorCheck checkUserTokens(const Model& model, std::span<const TokenId> tokens, int contextTokens) {
    const int rows = model.spec.vocabulary;
    std::vector<std::string> outside;
    for (std::size_t position = 0; position < tokens.size(); ++position) {
        if (tokens[position] < 0 || tokens[position] >= rows) {
            outside.push_back(fmt::format("{} at position {}", labelled(model, tokens[position]), position));
        }
    }
    std::vector<std::string> problems;
    if (!outside.empty()) {
        problems.push_back(
            fmt::format("These ids lie outside the embedding table's {} rows: {}.", rows, firstFewOf(outside, ", ")));
    }
    if (std::ssize(tokens) > contextTokens) {
        problems.push_back(fmt::format("There are {} ids, and the context holds {} (the model's limit is {}).",
                                       tokens.size(), contextTokens, model.spec.maxContextTokens));
    }
    if (!problems.empty()) {
        return {"tokens", Status::Failed, firstFewOf(problems, "\n")};
    }
    if (const std::vector<std::string> findings = findingsAtStartOf(model, tokens); !findings.empty()) {
        return {"tokens", Status::Warning, firstFewOf(findings, "\n")};
    }
    return {"tokens", Status::Ok, fmt::format("All {} ids lie within the table, and fit the context.", tokens.size())};
}

}  // namespace kvscope
