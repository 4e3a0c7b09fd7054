#include "chat/argument_reader.h"

#include "chat/call_pattern.h"
#include "grammar/parameter_types.h"
#include "plain_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <optional>
#include <utility>

namespace kvscope {
namespace {

void appendInString(std::string& json, std::string_view text) {
    for (const char byte : text) {
        if (byte == '"' || byte == '\\') {
            json += {'\\', byte};
        } else if (static_cast<unsigned char>(byte) < ' ') {
            json += byte == '\n' ? "\\n" : byte == '\t' ? "\\t" : fmt::format("\\u{:04x}", static_cast<int>(byte));
        } else {
            json += byte;
        }
    }
}

std::string asJsonString(std::string_view text) {
    std::string json = "\"";
    appendInString(json, text);
    return json + '"';
}

std::string_view asJsonWord(std::string_view word) {
    return word == "None" ? "null" : word == "True" ? "true" : word == "False" ? "false" : word;
}

// Reads in steps, each of which returns the bytes that it took, or 0 if it needs more text.
class SteppingReader : public ArgumentReader {
public:
    std::size_t read(std::string_view text, std::string& json) final {
        std::size_t taken = 0;
        for (std::size_t length = 1; length > 0 && taken < text.size() && !hasEnded_; taken += length) {
            length = step(text.substr(taken), json);
        }
        return taken;
    }

    bool hasEnded() const final { return hasEnded_; }

protected:
    virtual std::size_t step(std::string_view text, std::string& json) = 0;
    void end() { hasEnded_ = true; }

private:
    bool hasEnded_ = false;
};

// JSON is passed on as the model wrote it.
class JsonArguments final : public SteppingReader {
    std::size_t step(std::string_view text, std::string& json) override {
        const char byte = text.front();
        json += byte;
        if (isInString_) {
            isInString_ = isEscaped_ || byte != '"';
            isEscaped_ = !isEscaped_ && byte == '\\';
        } else if (byte == '"') {
            isInString_ = true;
        } else if (byte == '{' || byte == '[') {
            ++depth_;
        } else if ((byte == '}' || byte == ']') && --depth_ == 0) {
            end();
        }
        return 1;
    }

    int depth_ = 0;
    bool isInString_ = false;
    bool isEscaped_ = false;
};

// Python's and Gemma's literals differ from JSON in their strings and their bare words.
class LiteralArguments final : public SteppingReader {
public:
    explicit LiteralArguments(ArgumentSyntax syntax) : isPython_(syntax == ArgumentSyntax::Python) {}

private:
    std::size_t step(std::string_view text, std::string& json) override {
        std::string_view quote = quote_;
        if (quote.empty()) {
            quote = !isPython_ ? gemmaQuote : text.front() == '\'' ? "'" : "\"";
        }
        if (text.starts_with(quote)) {
            quote_ = quote_.empty() ? quote : "";
            json += '"';
            return quote.size();
        }
        if (quote.starts_with(text)) {
            return 0;
        }
        if (quote_.empty()) {
            takeOutsideString(text.front(), json);
        } else if (isPython_ && text.front() == '\\') {
            return takeEscape(text, json);
        } else {
            appendInString(json, text.substr(0, 1));
        }
        return 1;
    }

    // Python keeps the backslash of an escape that it does not know.
    static std::size_t takeEscape(std::string_view text, std::string& json) {
        if (text.size() < 2) {
            return 0;
        }
        const bool isKnown = std::string_view(R"('"\/bfnrtu)").find(text[1]) != std::string_view::npos;
        json += !isKnown ? "\\\\" : text[1] == '\'' ? "'" : text.substr(0, 2);
        return isKnown ? 2 : 1;
    }

    void takeOutsideString(char byte, std::string& json) {
        if (isPython_) {
            byte = byte == '(' ? '{' : byte == ')' ? '}' : byte == '=' ? ':' : byte;
        }
        if (std::string_view("{}[],:").find(byte) == std::string_view::npos) {
            word_ += byte;
            return;
        }
        if (const std::string_view word = trimmed(word_); !word.empty()) {
            json += byte == ':' ? asJsonString(word) : std::string(asJsonWord(word));
        }
        word_.clear();
        json += byte;
        if (byte == '{' || byte == '[') {
            ++depth_;
        } else if ((byte == '}' || byte == ']') && --depth_ == 0) {
            end();
        }
    }

    bool isPython_;
    std::string_view quote_;  // that of the string that is open
    std::string word_;        // a key, a number or a constant, until the sign after it says which
    int depth_ = 0;
};

// A string has no quotes here, so only the tool's schema tells 12 from "12".
class XmlArguments final : public SteppingReader {
public:
    explicit XmlArguments(const Tool& tool) : schema_(parseOrderedJson(tool.schema, "A tool's schema")) {}

private:
    enum class Place { BetweenParameters, AtValue, InString, InLiteral, AfterLiteral };

    std::size_t step(std::string_view text, std::string& json) override {
        switch (place_) {
        case Place::BetweenParameters: return takeKey(text, json);
        case Place::AtValue: return takeValue(text, json);
        case Place::InString: return takeString(text, json);
        case Place::InLiteral: {
            const std::size_t taken = literal_->read(text, json);
            place_ = literal_->hasEnded() ? Place::AfterLiteral : place_;
            return taken;
        }
        default: return takeClosing(text);
        }
    }

    std::size_t takeKey(std::string_view text, std::string& json) {
        const PatternMatch closing = PatternMatch(text).then("~").thenText(functionClosing);
        if (closing.isWhole()) {
            json += hasParameters_ ? "}" : "{}";
            end();
            return closing.length();
        }
        const PatternMatch opening = PatternMatch(text).then("~").thenText(parameterOpening);
        if (!opening.isWhole() && !opening.needsMoreText() && !closing.needsMoreText()) {
            end();
        }
        const std::size_t keyEnd = text.find(afterParameterName, opening.length());
        if (!opening.isWhole() || keyEnd == std::string_view::npos) {
            return 0;
        }
        const std::string key(text.substr(opening.length(), keyEnd - opening.length()));
        json += (std::exchange(hasParameters_, true) ? ',' : '{') + asJsonString(key) + ':';
        types_ = grammar::typesOfParameter(schema_, key);
        place_ = Place::AtValue;
        return keyEnd + afterParameterName.size();
    }

    // A value that could be a string or something else waits for its end, unless it is too long for a number.
    std::size_t takeValue(std::string_view text, std::string& json) {
        constexpr std::size_t longestNumber = 40;
        const bool isNested = text.front() == '[' || text.front() == '{';
        const std::size_t closing = text.find(parameterClosing);
        const bool isLong =
            std::min(closing, text.size() - std::min(text.size(), parameterClosing.size())) > longestNumber;
        if (isNested && (types_ & grammar::stringType) == 0) {
            literal_.emplace(ArgumentSyntax::Python);
            place_ = Place::InLiteral;
            return step(text, json);
        }
        if (types_ != grammar::stringType && (isNested || !isLong)) {
            if (closing == std::string_view::npos) {
                return 0;
            }
            if (const std::optional<std::string> value = otherThanString(trimmed(text.substr(0, closing)))) {
                json += *value;
                place_ = Place::BetweenParameters;
                return closing + parameterClosing.size();
            }
        }
        json += '"';
        place_ = Place::InString;
        return step(text, json);
    }

    std::optional<std::string> otherThanString(std::string_view text) const {
        const std::string_view spelled = asJsonWord(text);
        if (!OrderedJson::accept(spelled)) {
            return std::nullopt;
        }
        // Parsing is kept from lists and objects, which could be nested without limit.
        const grammar::Types type = spelled.front() == '['   ? grammar::arrayType
                                    : spelled.front() == '{' ? grammar::objectType
                                                             : grammar::typeOf(OrderedJson::parse(spelled));
        return type != grammar::stringType && (type & types_) != 0 ? std::optional(std::string(spelled)) : std::nullopt;
    }

    // The line break before the closing tag belongs to the tag.
    std::size_t takeString(std::string_view text, std::string& json) {
        const PatternMatch closing =
            PatternMatch(text).thenText(text.front() == '\n' ? "\n" : "").thenText(parameterClosing);
        if (closing.isWhole()) {
            json += '"';
            place_ = Place::BetweenParameters;
            return closing.length();
        }
        if (closing.needsMoreText()) {
            return 0;
        }
        appendInString(json, text.substr(0, 1));
        return 1;
    }

    std::size_t takeClosing(std::string_view text) {
        const PatternMatch closing = PatternMatch(text).then("~").thenText(parameterClosing);
        if (closing.isWhole()) {
            place_ = Place::BetweenParameters;
            return closing.length();
        }
        if (!closing.needsMoreText()) {
            end();
        }
        return 0;
    }

    OrderedJson schema_;
    Place place_ = Place::BetweenParameters;
    grammar::Types types_ = 0;  // of the parameter that is open
    std::optional<LiteralArguments> literal_;
    bool hasParameters_ = false;
};

}  // namespace

std::unique_ptr<ArgumentReader> makeArgumentReader(ArgumentSyntax syntax, const Tool& tool) {
    switch (syntax) {
    case ArgumentSyntax::PlainJson: return std::make_unique<JsonArguments>();
    case ArgumentSyntax::Xml: return std::make_unique<XmlArguments>(tool);
    default: return std::make_unique<LiteralArguments>(syntax);
    }
}

}  // namespace kvscope
