#include "chat/call_reader.h"

#include "chat/call_pattern.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

std::string_view bracketOfArguments(ArgumentSyntax syntax) {
    return syntax == ArgumentSyntax::Xml ? "" : syntax == ArgumentSyntax::Python ? "(" : "{";
}

bool writesIds(const CallRules& rules) {
    return rules.afterArguments.back().find(idInPattern) != std::string_view::npos;
}

}  // namespace

void CallReader::open() {
    place_ = Place::BeforeFirstName;
    hasNamedTool_ = false;
}

std::size_t CallReader::read(std::string_view text, int offset, bool mayGrow) {
    std::size_t taken = 0;
    while (isOpen()) {
        const std::string_view rest = text.substr(taken);
        std::optional<std::size_t> length = place_ == Place::InArguments ? readArguments(rest)
                                            : place_ == Place::AfterArguments
                                                ? readEnd(rest)
                                                : readName(rest, offset + static_cast<int>(taken));
        if (!length && mayGrow) {
            break;
        }
        if (!length) {  // what was cut short belongs to the last call, if the block has one
            length = place_ == Place::BeforeFirstName ? 0 : rest.size();
            place_ = Place::Outside;
        }
        taken += *length;
        if (*length > 0) {
            calls_.back().end = offset + static_cast<int>(taken);
        }
    }
    if (!isOpen()) {
        announce("");
    }
    return taken;
}

std::optional<std::size_t> CallReader::readName(std::string_view text, int offset) {
    const OfferedTools& offered = setting_->offered;
    const CallRules& rules = *offered.format.rules;
    // Of all that parts a message's header from its text, the text has one space.
    const std::vector<std::string_view> afterNames =
        offered.format.isMessage() && rules.opening.empty() ? std::vector<std::string_view>{" "} : rules.afterName;
    const std::string_view bracket = bracketOfArguments(rules.syntax);
    PatternMatch start(text);
    if (place_ == Place::BeforeFirstName) {
        const PatternMatch opening = PatternMatch(text).thenText(rules.opening);
        start = opening.isWhole() || opening.needsMoreText() ? opening : start;
        start.then(rules.listOpening);
    }
    bool needsMoreText = false;
    for (const std::string_view before : rules.beforeName) {
        for (const Tool& tool : offered.tools) {
            for (const std::string_view after : afterNames) {
                PatternMatch match = PatternMatch(start).then(before).thenText(offered.spelledName(tool)).then(after);
                hasNamedTool_ = hasNamedTool_ || match.isWhole();
                match.then(bracket);
                needsMoreText = needsMoreText || match.needsMoreText();
                if (!match.isWhole()) {
                    continue;
                }
                calls_.push_back({.name = tool.name, .begin = offset, .end = offset});
                arguments_ = makeArgumentReader(rules.syntax, tool);
                place_ = Place::InArguments;
                if (!writesIds(rules)) {
                    announce("");
                }
                return match.length() - bracket.size();
            }
        }
    }
    if (needsMoreText) {
        return std::nullopt;
    }
    place_ = Place::Outside;
    return 0;
}

std::optional<std::size_t> CallReader::readArguments(std::string_view text) {
    ToolCall& call = calls_.back();
    std::string json;
    const std::size_t taken = arguments_->read(text, json);
    call.arguments += json;
    if (!call.id.empty()) {
        pieces_.push_back({AnswerPiece::Kind::Arguments, std::move(json)});
    }
    if (!arguments_->hasEnded()) {
        return taken > 0 ? std::optional(taken) : std::nullopt;
    }
    call.isComplete = OrderedJson::accept(call.arguments);
    place_ = Place::AfterArguments;
    return taken;
}

std::optional<std::size_t> CallReader::readEnd(std::string_view text) {
    const CallFormat& format = setting_->offered.format;
    const CallRules& rules = *format.rules;
    bool needsMoreText = false;
    for (const std::string_view after : rules.afterArguments) {
        for (const bool goesOn : {false, true}) {
            if (goesOn && rules.separator.empty()) {
                continue;
            }
            const std::string_view closing = format.isMessage() ? "" : rules.closing;
            const PatternMatch match = PatternMatch(text).then(after).then(goesOn ? rules.separator : closing);
            needsMoreText = needsMoreText || match.needsMoreText();
            if (match.isWhole()) {
                announce(match.id());
                place_ = goesOn ? Place::BeforeLaterName : Place::Outside;
                return match.length();
            }
        }
    }
    if (needsMoreText) {
        return std::nullopt;
    }
    place_ = Place::Outside;
    return 0;
}

// A call's first piece has its id. Where the model writes that after the arguments, they wait for it.
void CallReader::announce(std::string id) {
    if (calls_.empty() || !calls_.back().id.empty()) {
        return;
    }
    const bool isUsable = !id.empty() && std::ranges::count(calls_, id, &ToolCall::id) == 0;
    ToolCall& call = calls_.back();
    call.id = isUsable ? std::move(id) : setting_->idOf(calls_.size() - 1);
    pieces_.push_back({AnswerPiece::Kind::CallStart, call.name, call.id});
    pieces_.push_back({AnswerPiece::Kind::Arguments, call.arguments});
}

}  // namespace kvscope
