// OpenAI's /v1/completions, which continues texts or ids with no chat template.
#include "server/wire/openai_values.h"
#include "server/wire/wire_routes.h"
#include "utf8.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr int defaultCompletionTokens = 16;

// Every answer repeats its prompt's logprobs, so a short request could otherwise ask for gigabytes.
constexpr std::size_t mostEchoedLogprobs = 2'000'000;

std::ptrdiff_t charactersIn(std::string_view bytes) {
    return std::ssize(bytes) - std::ranges::count_if(bytes, continuesCharacter);
}

struct EchoedPrompt {
    std::string text;  // for ids, it is made from the tokens in `positions`
    std::vector<PositionLogprobs> positions;
    bool isReady = true;
};

// The four lists of the older form of logprobs.
class LegacyLogprobs {
public:
    // `offset` counts characters of the choice's text. Returns the offset after these tokens.
    std::ptrdiff_t add(std::span<const PositionLogprobs> positions, std::ptrdiff_t offset) {
        for (const PositionLogprobs& position : positions) {
            OrderedJson top = OrderedJson::object();
            for (const TokenLogprob& alternative : position.alternatives) {
                top.emplace(wireTextOf(alternative), wireLogprobOf(alternative));
            }
            top.emplace(wireTextOf(position.token), wireLogprobOf(position.token));
            tokens_.push_back(wireTextOf(position.token));
            logprobs_.push_back(wireLogprobOf(position.token));
            tops_.push_back(std::move(top));
            offsets_.push_back(std::max<std::ptrdiff_t>(offset, 0));
            offset += charactersIn(position.token.bytes);
        }
        return offset;
    }

    // The tokens may spell more than the text, which has neither the BOS nor a space that the tokenizer puts first.
    void addPrompt(const EchoedPrompt& prompt) {
        std::ptrdiff_t surplus = -charactersIn(prompt.text);
        for (const PositionLogprobs& position : prompt.positions) {
            surplus += charactersIn(position.token.bytes);
        }
        add(prompt.positions, -std::max<std::ptrdiff_t>(surplus, 0));
        if (!prompt.positions.empty()) {  // nothing predicts the first token
            logprobs_[0] = nullptr;
            tops_[0] = nullptr;
        }
    }

    OrderedJson take() {
        return {{"tokens", std::move(tokens_)},
                {"token_logprobs", std::move(logprobs_)},
                {"top_logprobs", std::move(tops_)},
                {"text_offset", std::move(offsets_)}};
    }

private:
    OrderedJson tokens_ = OrderedJson::array();
    OrderedJson logprobs_ = OrderedJson::array();
    OrderedJson tops_ = OrderedJson::array();
    OrderedJson offsets_ = OrderedJson::array();
};

class TextExchange final : public CompletionExchange {
public:
    // `echoes` has an entry for each prompt, which is empty without `echo`.
    TextExchange(WireRequest request, bool includesUsage, std::vector<EchoedPrompt> echoes)
        : CompletionExchange(std::move(request), {"cmpl-", "text_completion"}, includesUsage),
          echoes_(std::move(echoes)), texts_(choices().size()) {}

private:
    struct UnwrittenText {
        std::string text;
        std::size_t writtenLogprobs = 0;
        std::optional<std::ptrdiff_t> offset;  // of the next token, once the echo has been written
    };

    void onPromptLogprobs(int prompt, const PromptLogprobs& logprobs) override {
        EchoedPrompt& echo = echoes_.at(prompt);
        std::string bytes;
        for (const PositionLogprobs& position : logprobs.positions) {
            bytes += position.token.bytes;
            echoedLogprobs_ += (position.alternatives.size() + 1) * answersPerPrompt();
        }
        if (echoedLogprobs_ > mostEchoedLogprobs) {
            throw Error(
                "The request: echo would give more than {} logprobs. Send fewer prompts, or lower n or logprobs.",
                mostEchoedLogprobs);
        }
        if (echo.text.empty()) {
            echo.text = replaceInvalidUtf8(bytes, [](char) { return "\uFFFD"; });
        }
        echo.positions = logprobs.positions;
        echo.isReady = true;
        for (int answer = 0; answer < answersPerPrompt(); ++answer) {
            sendUnwritten(prompt * answersPerPrompt() + answer);
        }
    }

    void onDelta(int choice, const AnswerDelta& delta) override {
        for (const AnswerPiece& piece : delta.pieces) {
            texts_[choice].text += piece.text;
        }
        if (!delta.pieces.empty()) {
            sendUnwritten(choice);
        }
    }

    void onEnd(int choice) override { sendUnwritten(choice); }

    // Only a prompt's first answer scores it, so the others may have to wait for their echo.
    void sendUnwritten(int choice) {
        if (streams() && echoes_[choice / answersPerPrompt()].isReady) {
            sendChoice(takeUnwritten(choice));
        }
    }

    OrderedJson takeUnwritten(int choice) {
        UnwrittenText& unwritten = texts_[choice];
        LegacyLogprobs logprobs;
        if (!unwritten.offset) {
            const EchoedPrompt& echo = echoes_[choice / answersPerPrompt()];
            unwritten.text.insert(0, echo.text);
            unwritten.offset = charactersIn(echo.text);
            logprobs.addPrompt(echo);
        }
        const std::span<const PositionLogprobs> sampled = choices()[choice].logprobs;
        const std::size_t written = std::exchange(unwritten.writtenLogprobs, sampled.size());
        unwritten.offset = logprobs.add(sampled.subspan(written), *unwritten.offset);
        return {{"index", choice},
                {"text", std::exchange(unwritten.text, {})},
                {"logprobs", givesLogprobs() ? logprobs.take() : OrderedJson()},
                {"finish_reason", finishReasonOf(choice)}};
    }

    OrderedJson body() override {
        OrderedJson list = OrderedJson::array();
        for (int choice = 0; choice < std::ssize(texts_); ++choice) {
            list.push_back(takeUnwritten(choice));
        }
        return completionOf(std::move(list));
    }

    std::vector<EchoedPrompt> echoes_;
    std::vector<UnwrittenText> texts_;
    std::size_t echoedLogprobs_ = 0;
};

// `prompt` is a text, a list of ids, or a list of either.
std::vector<RequestField> takeCompletionPrompts(RequestFields& fields, int answersPerPrompt) {
    RequestField field = takeRequired(fields, "prompt");
    field.require(field.value.is_string() || (field.value.is_array() && !field.value.empty()),
                  "a text, a list of token ids, or a list of either");
    std::vector<RequestField> prompts;
    if (field.value.is_string() || field.value[0].is_number()) {
        prompts.push_back(std::move(field));
    } else {
        prompts = field.takeEntries(mostServedAnswers);
    }
    if (std::ssize(prompts) * answersPerPrompt > mostServedAnswers) {
        throw Error("The request has {} prompts and n is {}, but it may ask for at most {} answers in all.",
                    prompts.size(), answersPerPrompt, mostServedAnswers);
    }
    return prompts;
}

}  // namespace

std::unique_ptr<Exchange> openTextCompletion(std::string_view body, const ExchangeContext& context) {
    RequestFields fields = parseWireBody(body);
    const int count = takeAnswerCount(fields);
    const std::vector<RequestField> prompts = takeCompletionPrompts(fields, count);
    const bool echoes = takeSwitch(fields, "echo");
    const auto logprobs = fields.take({"logprobs"});
    const bool includesUsage = takeIncludeUsage(fields);

    // The other keys apply to every prompt alike, so they are read once, beside a prompt of the same kind.
    const auto isText = [](const RequestField& prompt) { return prompt.value.is_string(); };
    fields.add("prompt", std::ranges::any_of(prompts, isText) ? OrderedJson(" ") : OrderedJson::array({0}));
    WireRequest request = takeWireRequest(fields, context);
    Generate command = std::move(request.commands.front());
    request.commands.clear();
    command.count = count;
    command.options.maxTokens = command.options.maxTokens.value_or(defaultCompletionTokens);
    if (logprobs && logprobs->value != false) {
        command.options.logprobs = logprobs->value == true ? 0 : logprobs->wholeNumber(0, mostAlternatives);
    }
    std::vector<EchoedPrompt> echoed;
    for (const RequestField& prompt : prompts) {
        command.prompt = isText(prompt) ? Prompt(prompt.text()) : Prompt(prompt.tokenIds());
        command.options.scoresPrompt = echoes && (command.options.logprobs || !isText(prompt));
        request.commands.push_back(command);
        echoed.push_back(
            {.text = echoes && isText(prompt) ? prompt.text() : "", .isReady = !command.options.scoresPrompt});
    }
    return std::make_unique<TextExchange>(std::move(request), includesUsage, std::move(echoed));
}

}  // namespace kvscope
