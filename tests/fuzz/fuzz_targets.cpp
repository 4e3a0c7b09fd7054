// A libFuzzer target for each of our parsers, chosen with --target=NAME. Any exception but Error is a finding.
#include "capture/bug_report.h"
#include "capture/capture_file.h"
#include "capture/script_run_reader.h"
#include "chat/answer_context.h"
#include "chat/conversation_export.h"
#include "chat/request_body.h"
#include "diagnose/npy.h"
#include "error.h"
#include "explain/index_verdict.h"
#include "files.h"
#include "grammar/constraint_check.h"
#include "layers/workspace.h"
#include "model/adapter.h"
#include "model/adapter_config.h"
#include "model/config.h"
#include "model/gguf_model.h"
#include "model/safetensors.h"
#include "model/weights.h"
#include "protocol/constraint.h"
#include "server/exchange.h"
#include "text/batch_line.h"
#include "text/chat/chat_prompt.h"
#include "text/chat/chat_template.h"
#include "text/chat/template_values.h"
#include "text/jinja/template.h"
#include "text/token_list.h"
#include "text/tokenizer/tokenizer.h"
#include "utf8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>
#include <sstream>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// A temporary folder for the parsers that read files.
class Scratch {
public:
    Scratch() { fs::create_directory(folder_); }
    ~Scratch() {
        std::error_code ignored;
        fs::remove_all(folder_, ignored);
    }

    const fs::path& folder() const { return folder_; }

    // Empty bytes stand for a file that is not there. A failure here must not pass for a parser's refusal.
    fs::path put(const char* name, std::string_view bytes) const {
        fs::path path = folder_ / name;
        fs::remove(path);
        try {
            if (!bytes.empty()) {
                OutputFile(path).write(bytes);
            }
        } catch (const Error& error) {
            throw std::runtime_error(error.what());
        }
        return path;
    }

private:
    fs::path folder_ = fs::temp_directory_path() / fmt::format("kvscope-fuzz-{:08x}", std::random_device()());
};

// One input holds several files, with this between them, as fuzz.py writes the seeds.
std::string_view takePart(std::string_view& input) {
    constexpr std::string_view separator = "\n=====\n";
    const std::string_view part = input.substr(0, input.find(separator));
    input.remove_prefix(std::min(input.size(), part.size() + separator.size()));
    return part;
}

void requireValidOutput(std::string_view text) {
    if (findInvalidUtf8(text)) {
        throw std::logic_error("A parser let through text that is not UTF-8.");
    }
}

void render(const jinja::Template& program, std::span<const Message> messages) {
    // Far less than the real allowance, so that work which is not charged for shows as a time-out.
    constexpr jinja::Allowance allowance{.steps = 100'000, .memoryBytes = 16 << 20};
    const jinja::Variables variables{{"messages", messagesValue(messages)},
                                     {"tools", variableValue("tools", R"([{"function": {"name": "add"}}])")},
                                     {"bos_token", jinja::Text("<s>")},
                                     {"eos_token", jinja::Text("</s>")},
                                     {"add_generation_prompt", jinja::Value::boolean(true)}};
    const MarkedText prompt = program.render(variables, allowance);
    requireValidOutput(prompt.text);
    std::size_t end = 0;
    for (const ByteRange& range : prompt.messageRanges) {
        if (range.begin < end || range.end < range.begin || range.end > prompt.text.size()) {
            throw std::logic_error("The ranges of message text overlap or leave the prompt.");
        }
        end = range.end;
    }
}

void fuzzTemplate(std::string_view input, const Scratch& /*scratch*/) {
    const jinja::Template program(input, "template");
    const std::array<Message, 3> messages{{{"system", "Be brief."},
                                           {"user", " Añb 歪\n"},
                                           {"assistant", "<think>2</think>", R"({"tool_calls": [{"id": 1.5}]})"}}};
    render(program, messages);
}

void useTextParts(const fs::path& place, std::string_view sample) {
    const Tokenizer tokenizer(place, std::array<TokenId, 1>{1});
    for (TokenId id = -1; id < 8; ++id) {
        requireValidOutput(tokenizer.labelOf(id));
    }
    tokenizer.addsLeadingSpace();
    const std::string text = "<s>It's 1234  añb 歪😀\n" + std::string(sample);
    requireValidOutput(tokenizer.decode(tokenizer.encodeCompletion(text)));
    requireValidOutput(tokenizer.decode(tokenizer.encodePrompt({text, {{3, text.size()}}})));
    ChatTemplate::load(place, {});
}

void fuzzTokenizer(std::string_view input, const Scratch& scratch) {
    const std::string_view definition = takePart(input);
    const bool isJson = definition.starts_with('{');
    const std::size_t vocabEnd = isJson ? definition.find("\n#version") : std::string_view::npos;
    const bool isTables = vocabEnd != std::string_view::npos;  // a vocab.json, and then a merges.txt
    scratch.put("vocab.json", isTables ? definition.substr(0, vocabEnd) : "");
    scratch.put("merges.txt", isTables ? definition.substr(vocabEnd) : "");
    scratch.put("tokenizer.json", isJson && !isTables ? definition : "");
    scratch.put("tokenizer.model", isJson ? "" : definition);
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}) {
        scratch.put(name, takePart(input));
    }
    useTextParts(scratch.folder(), input);
}

void fuzzConfig(std::string_view input, const Scratch& scratch) {
    scratch.put("config.json", takePart(input));
    scratch.put("generation_config.json", input);
    const ModelSpec spec = readModelConfig(scratch.folder()).spec;
    if (const auto* attention = std::get_if<AttentionSpec>(&spec.layers.back().mixer)) {
        inverseFrequencies(attention->rope, attention->headDim);
    }
    blockWidthsOf(spec);  // its sums of sizes must not overflow
}

// Mutation would hardly ever keep a header and its length in step.
std::string safetensorsOf(std::string_view header, std::string_view data) {
    std::string file(header);
    if (file.starts_with('{')) {
        const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{file.size()});
        file.insert(0, length.data(), length.size());
    }
    return file.append(data);
}

ModelSpec tinySpec(int hidden) {
    return {.vocabulary = 2,
            .hidden = hidden,
            .layers = {{AttentionSpec{.heads = 1, .kvHeads = 1, .headDim = 2}, DenseSpec{.width = 2}}},
            .tiedEmbeddings = true};
}

void fuzzSafetensors(std::string_view input, const Scratch& scratch) {
    const std::string_view index = takePart(input);
    scratch.put("model.safetensors.index.json", index);
    const std::string_view header = takePart(input);
    const std::string file = safetensorsOf(header, input);
    scratch.put("model.safetensors", index.empty() ? file : "");
    scratch.put("shard", index.empty() ? "" : file);
    checkWeights(tinySpec(2), *openSafetensors(scratch.folder()));
}

// The base is one 4-bit block wide, so that its weights may be bitsandbytes'. Both headers describe the same data.
void fuzzAdapter(std::string_view input, const Scratch& scratch) {
    const std::string_view config = takePart(input);
    const std::string_view adapterHeader = takePart(input);
    const std::string_view baseHeader = takePart(input);
    scratch.put("adapter_config.json", config);
    scratch.put("adapter_model.safetensors", safetensorsOf(adapterHeader, input));
    scratch.put("model.safetensors", safetensorsOf(baseHeader, input));
    ModelSpec spec = tinySpec(factsOf(WeightType::NF4).blockWeights);
    auto tensors = openSafetensors(scratch.folder());
    if (!config.empty()) {
        requireValidOutput(baseModelNameOf(scratch.folder()));
        tensors = applyAdapter(scratch.folder(), std::move(tensors), BaseFormat::Safetensors, spec);
    }
    checkWeights(spec, *tensors);
}

// A file that is no model may still have a tokenizer, so each reader gets its turn.
void fuzzGguf(std::string_view input, const Scratch& scratch) {
    const auto attempt = [](const auto& read) {
        try {
            read();
        } catch (const Error& error) {
            requireValidOutput(error.what());
        }
    };
    const GgufHeader header(std::as_bytes(std::span(input)), "header");
    const fs::path path = scratch.put("model-00001-of-00002.gguf", input);
    attempt([&] { summariseGguf(header); });
    attempt([&] {
        const GgufModel model = openGguf(path);
        checkWeights(model.config.spec, *model.tensors);
    });
    attempt([&] { useTextParts(path, "ab <|end|> a"); });
}

void fuzzCapture(std::string_view input, const Scratch& /*scratch*/) {
    const Capture capture = parseCapture(input, "capture");
    requireValidOutput(bugReportOf(capture, PrivateText::LeaveOut));
    requireValidOutput(bugReportOf(capture, PrivateText::Include));
}

// Every slot and diagnosis must name a token that was fed in, and following the file must give the same calls.
void fuzzRecording(std::string_view input, const Scratch& scratch) {
    const ScriptRun run = parseScriptRun(input, "recording");
    for (int call = 0; call < std::ssize(run.calls); ++call) {
        const int lastRow = static_cast<int>(run.calls[call]->rows.size()) - 1;
        for (const RowSlot& slot : slotsOf(run, call, lastRow)) {
            if (slot.call != noValue &&
                run.calls.at(slot.call)->rows.at(slot.row).positions.at(slot.column) != slot.position) {
                throw std::logic_error("A slot does not hold the token that it names.");
            }
        }
    }
    ScriptRunReader reader(scratch.put("run.kvrec", input.substr(0, input.size() / 2)));
    reader.readMore();
    scratch.put("run.kvrec", input);
    reader.readMore();
    if (reader.run().calls.size() != run.calls.size() || reader.restarts() != 0) {
        throw std::logic_error("A recording that grew was read in another way than a whole one.");
    }
    const IndexVerdict verdict(run);
    if (const auto& diagnosis = verdict.diagnosis) {
        requireValidOutput(diagnosis->message + diagnosis->remedy);
        const auto& place = diagnosis->place;
        if (place && place->column >= std::ssize(run.calls.at(place->call)->rows.at(place->row).positions)) {
            throw std::logic_error("A diagnosis names a token that was not fed in.");
        }
    }
}

void fuzzNpy(std::string_view input, const Scratch& scratch) {
    const NpyReader reader(scratch.put("logits.npy", input));
    reader.row(0);
    reader.row(reader.rows() - 1);
}

void fuzzRequest(const RequestBody& request, const Scratch& scratch) {
    static const ChatTemplate chat =
        ChatTemplate::load(scratch.folder(), {scratch.put("request.jinja", "{{ tools }}{{ messages | tojson }}")})
            .value();
    if (const auto* messages = std::get_if<std::vector<Message>>(&request.prompt)) {
        requireValidOutput(renderChatPrompt(chat, *messages, request.prompt.variables).prompt.text);
    }
}

// The same bytes as a batch, a list of ids and a --messages file.
void fuzzInput(std::string_view input, const Scratch& scratch) {
    const fs::path path = scratch.put("input", input);
    for (LineReader lines(path); !lines.hasEnded();) {
        try {
            if (const auto line = lines.next({})) {
                const BatchLine parsed = parseBatchLine(*line);
                if (!Json::accept(withBatchIds(R"({"text": ""})", parsed.ids))) {
                    throw std::logic_error("The ids spoil the result's JSON.");
                }
                fuzzRequest(readRequestBody(parsed.request, line->name), scratch);
            }
        } catch (const Error& error) {
            requireValidOutput(error.what());
        }
    }
    const std::string text = readTextFile(path, 1 << 20);
    requireValidOutput(text);
    try {
        parseTokenList(text, "tokens");
    } catch (const Error&) {
        fuzzRequest(readRequestFile(path), scratch);
    }
}

// Gives the exchange an answer with every kind of piece, and checks that whatever it sends is JSON.
void answerExchange(Exchange& exchange, const Scratch& scratch) {
    using Kind = AnswerPiece::Kind;
    const PositionLogprobs logprobs{{1, "\xC3", -1}, {{2, "a", -0.5}}};
    const std::vector<AnswerPiece> pieces{
        {Kind::Reasoning, "a"}, {Kind::Reply, "b"}, {Kind::CallStart, "f", "id"}, {Kind::Arguments, "{}"}};
    const std::vector<Command> commands = exchange.takeCommands();
    std::string sent;
    for (int index = 0; index < std::ssize(commands); ++index) {
        const auto* generate = std::get_if<Generate>(&commands[index]);
        if (generate == nullptr) {
            fuzzRequest({std::get<SpellPrompt>(commands[index]).prompt}, scratch);
            sent += exchange.take(index, SpelledPrompt{"a", {1}, {"\xC3"}});
            continue;
        }
        try {
            validate(generate->options);
        } catch (const Error& error) {
            throw std::logic_error(error.what());  // this message would name a flag, and not the request's key
        }
        fuzzRequest({generate->prompt}, scratch);
        if (generate->options.scoresPrompt) {
            sent += exchange.take(index, PromptLogprobs{{logprobs, logprobs}});
        }
        for (int sequence = 0; sequence < generate->count; ++sequence) {
            sent += exchange.take(index, AnswerDelta{sequence, 1, pieces, logprobs});
            sent += exchange.take(index, Answer{.tokens = {1}, .finish = Finish::Eos, .sequence = sequence});
        }
    }
    std::istringstream lines(sent + exchange.finish());
    for (std::string line; std::getline(lines, line);) {
        const bool isData = !line.empty() && !line.starts_with("event: ") && line != "data: [DONE]";
        if (isData && !Json::accept(line.substr(exchange.streams() ? std::strlen("data: ") : 0))) {
            throw std::logic_error("A reply is not JSON.");
        }
    }
}

// The same bytes as the body of a request to each of the server's routes.
void fuzzServer(std::string_view input, const Scratch& scratch) {
    for (const Route& route : routes()) {
        try {
            answerExchange(*route.open(input, {{.name = "model"}, {}, {}, "id"}), scratch);
        } catch (const Error& error) {
            requireValidOutput(errorBody(route.dialect, httpErrorOf(Failure{error.kind(), error.what()})));
        }
    }
}

template <Constraint::Kind kind>
void fuzzConstraint(std::string_view input, const Scratch& /*scratch*/) {
    ConstraintCheck check;
    try {
        check = checkConstraint({kind, std::string(input), "constraint"});
    } catch (const Error& error) {
        throw std::logic_error(error.what());  // here a refusal is a value
    }
    if (check.error) {
        check.warnings.push_back(*check.error);
    }
    for (const ConstraintProblem& problem : check.warnings) {
        requireValidOutput(problem.message);
        if (problem.offset > input.size()) {
            throw std::logic_error("An offset lies past the text.");
        }
    }
}

// A conversation that opens must export, show its prompts, and be saved as a file that opens again.
void fuzzConversation(std::string_view input, const Scratch& /*scratch*/) {
    for (const ExportFormat format : {ExportFormat::Markdown, ExportFormat::Messages}) {
        requireValidOutput(exportConversation(readConversation(std::string(input), "chat", ReadDepth::Text), format));
    }
    const SavedConversation saved = readConversation(std::string(input), "chat", ReadDepth::Tokens);
    Conversation conversation;
    conversation.assign(saved.content.tree, saved.content.turns);
    for (int row = 0; row < conversation.rowCount(); ++row) {
        thoughtOf(conversation.turns()[row]);
        if (const auto context = AnswerContext::of(conversation.turns(), row)) {
            context->ids(context->size());
            context->spansOf({0, context->size()});
        }
    }
    ConversationEncoder encoder;
    encoder.update(saved.content);
    try {
        readConversation(encoder.encode(saved.heading), "chat", ReadDepth::Tokens);
    } catch (const Error& error) {
        throw std::logic_error(error.what());
    }
}

struct Target {
    std::string_view option;
    void (*run)(std::string_view, const Scratch&);
};

constexpr std::array<Target, 14> targets{{{"--target=template", fuzzTemplate},
                                          {"--target=tokenizer", fuzzTokenizer},
                                          {"--target=config", fuzzConfig},
                                          {"--target=safetensors", fuzzSafetensors},
                                          {"--target=adapter", fuzzAdapter},
                                          {"--target=gguf", fuzzGguf},
                                          {"--target=capture", fuzzCapture},
                                          {"--target=recording", fuzzRecording},
                                          {"--target=conversation", fuzzConversation},
                                          {"--target=npy", fuzzNpy},
                                          {"--target=input", fuzzInput},
                                          {"--target=server", fuzzServer},
                                          {"--target=schema", fuzzConstraint<Constraint::Kind::JsonSchema>},
                                          {"--target=regex", fuzzConstraint<Constraint::Kind::Regex>}}};

const Target* chosenTarget = nullptr;  // libFuzzer's entry points share nothing else

}  // namespace
}  // namespace kvscope

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer gives these signatures.
extern "C" int LLVMFuzzerInitialize(int* argumentCount, char*** arguments) {
    for (const std::string_view argument : std::span(*arguments, *argumentCount)) {
        for (const kvscope::Target& target : kvscope::targets) {
            if (argument == target.option) {
                kvscope::chosenTarget = &target;
                return 0;
            }
        }
    }
    std::fputs("Name a parser with --target=NAME. docs/limits.md lists them.\n", stderr);
    std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    static const kvscope::Scratch scratch;
    try {
        kvscope::chosenTarget->run({reinterpret_cast<const char*>(data), size}, scratch);
    } catch (const kvscope::Error&) {
        return 0;  // a refusal is the right answer to bad input
    }
    return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
