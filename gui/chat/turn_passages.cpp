#include "chat/turn_passages.h"

#include "chat/conversation.h"
#include "chat/turn_captions.h"

namespace kvscope {
namespace {

// Splits literal text into lines, and records the source byte of each character.
std::vector<Passage> sourcedLines(const std::string& text, Passage::Kind kind) {
    std::vector<Passage> lines = literalPassages(QString::fromStdString(text), kind);
    int byte = 0;
    for (Passage& line : lines) {
        for (qsizetype offset = 0; offset < line.text.size(); ++offset) {
            line.sources[offset] = byte;
            byte += utf8Length(line.text[offset]);
        }
        ++byte;
    }
    return lines;
}

// Adds `first` to the source offsets of passages that were parsed from the middle of a turn's text.
std::vector<Passage> startingAtByte(int first, std::vector<Passage> passages) {
    for (Passage& passage : passages) {
        for (int& source : passage.sources) {
            source += source == Passage::noSource ? 0 : first;
        }
    }
    return passages;
}

std::vector<Passage> thoughtPassages(const Turn& turn, const Thought& thought, bool isUnfolded) {
    const std::string_view text = std::string_view(turn.text).substr(thought.begin, thought.end - thought.begin);
    if (thought.isClosed && text.find_first_not_of(" \t\r\n") == std::string_view::npos) {
        return {};
    }
    const auto tokens =
        std::ranges::lower_bound(turn.tokens, thought.reply, {}, &AnswerToken::begin) - turn.tokens.begin();
    const char* state = thought.isClosed ? "Thought" : turn.finish ? "Unfinished thought" : "Thinking…";
    std::vector<Passage> passages =
        literalPassages(dotted({state, tokens > 0 ? countText(tokens, "token") : ""}), Passage::Kind::Fold);
    if (isUnfolded) {
        for (Passage& passage : startingAtByte(thought.begin, parseMarkdown(text))) {
            passage.inThought = true;
            ++passage.quoteDepth;
            passages.push_back(std::move(passage));
        }
    }
    return passages;
}

std::vector<Passage> replyPassages(const Turn& turn, int firstByte, int endByte) {
    if (turn.constraint && firstByte > 0) {
        firstByte = static_cast<int>(std::min(turn.text.find_first_not_of('\n', firstByte), turn.text.size()));
    }
    const std::string text = turn.text.substr(firstByte, std::max(0, endByte - firstByte));
    if (text.empty() || !(turn.isRecorded || turn.isPlain || turn.constraint)) {
        return startingAtByte(firstByte, parseMarkdown(text));
    }
    std::vector<Passage> lines = sourcedLines(text, turn.constraint ? Passage::Kind::Code : Passage::Kind::Text);
    lines.front().language = turn.constraint == Constraint::Kind::JsonSchema ? "json" : "";
    return startingAtByte(firstByte, std::move(lines));
}

// A call is a code block with its name as the title. Its arguments lead to their tokens if the model wrote them as
// JSON.
std::vector<Passage> toolCallPassages(const Turn& turn, const ToolCall& call) {
    constexpr int longestName = 64;
    const std::size_t written = std::string_view(turn.text).substr(0, call.end).find(call.arguments, call.begin);
    std::vector<Passage> lines =
        written != std::string_view::npos
            ? startingAtByte(static_cast<int>(written), sourcedLines(call.arguments, Passage::Kind::Code))
            : literalPassages(QString::fromStdString(call.arguments), Passage::Kind::Code);
    lines.front().language =
        dotted({"Tool call", shortened(call.name, longestName).simplified(), call.isComplete ? "" : "cut short"});
    return lines;
}

}  // namespace

std::vector<Passage> passagesOf(const Turn& turn, bool isUnfolded) {
    if (turn.role == Turn::Role::User) {
        return sourcedLines(turn.text, Passage::Kind::Text);
    }
    std::vector<Passage> passages;
    const auto add = [&passages](std::vector<Passage> more) {
        std::move(more.begin(), more.end(), std::back_inserter(passages));
    };
    for (const std::string& notice : turn.notices) {
        add(literalPassages(QString::fromStdString(notice), Passage::Kind::Notice));
    }
    const std::optional<Thought> thought = thoughtOf(turn);
    if (thought) {
        add(thoughtPassages(turn, *thought, isUnfolded));
    }
    int byte = thought ? thought->reply : 0;
    for (const ToolCall& call : turn.toolCalls) {
        add(replyPassages(turn, byte, call.begin));
        add(toolCallPassages(turn, call));
        byte = std::max(byte, call.end);
    }
    add(replyPassages(turn, byte, static_cast<int>(turn.text.size())));
    if (const QString ending = endingOf(turn); !ending.isEmpty()) {
        add(literalPassages(ending, Passage::Kind::Notice));
    }
    if (const auto& fault = turn.fault) {
        const std::string title = "Fault: " + std::string(nameOf(fault->kind));
        const std::string text =
            title + '\n' + fault->message + '\n' + fault->remedy +
            (turn.spoilsPrompts() && !turn.isServed ? "\nThis question is left out of later prompts." : "");
        std::vector<Passage> report = literalPassages(QString::fromStdString(text), Passage::Kind::Fault);
        report.front().runs = {{.length = static_cast<int>(title.size()), .style = {.bold = true}}};
        add(std::move(report));
    }
    if (turn.error) {
        add(literalPassages(QString::fromStdString(*turn.error), Passage::Kind::Fault));
    }
    return passages;
}

}  // namespace kvscope
