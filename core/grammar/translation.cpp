#include "grammar/translation.h"

#include "grammar/cases.h"
#include "grammar/json_pointer.h"
#include "grammar/regex.h"
#include "grammar/schema_rules.h"
#include "grammar/wrappers.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

namespace kvscope::grammar {
namespace {

constexpr std::size_t maxSchemaBytes = 1 << 20;
constexpr int maxGap = 4;

std::string grammarOf(Rules& rules, Rule text, bool mayStartWithSpace) {
    const auto opened = [](Opening opening) { return Phrase(std::string(1, static_cast<char>(opening))); };
    Rule gap = text;
    for (int count = 0; count < maxGap; ++count) {
        gap = rules.add({text, Phrase(CharacterSet{{'\n', '\n'}, {' ', ' '}}) + gap});
    }
    const Rule root = rules.add(
        {opened(Opening::Nothing) + text, opened(Opening::DroppedSpace) + " " + text, opened(Opening::Gap) + gap});
    // Otherwise the text's own space could be the one that is dropped.
    if (!mayStartWithSpace) {
        rules.addChoice(root, opened(Opening::DroppedSpace) + text);
    }
    return rules.toEbnf(root);
}

std::string translateRegex(std::string_view expression, Effort& effort) {
    const Automaton texts = textsMatching(expression, Anchoring::WholeText, effort);
    if (texts.isEmpty()) {
        throw Refusal("the expression is unsatisfiable: no text matches it. Check its anchors and classes.");
    }
    const bool mayStartWithSpace = std::ranges::any_of(
        texts.states[0].edges, [](const auto& edge) { return edge.range.first <= ' ' && ' ' <= edge.range.last; });
    Rules rules;
    return grammarOf(rules, rules.add(texts), mayStartWithSpace);
}

// `root` is what `document` points into.
AnswerCheck checkFor(std::shared_ptr<const OrderedJson> root, std::shared_ptr<const SchemaDocument> document) {
    return [root = std::move(root), document = std::move(document)](std::string_view text) {
        try {
            Effort effort({});
            return Reasoner(effort).findViolation(document->schemas.front(), parseOrderedJson(text, "The answer"));
        } catch (const Error&) {
            return std::optional<std::string>(
                R"(The answer is too large to be checked for "uniqueItems" and "multipleOf".)");
        }
    };
}

Translation translateSchema(const Constraint& constraint, Effort& effort) {
    if (constraint.text.size() > maxSchemaBytes) {
        throw Refusal("the schema is too large: it has {} bytes, and may have {}. Simplify it.", constraint.text.size(),
                      maxSchemaBytes);
    }
    // The parser would take a null byte for the end of the text.
    if (const std::size_t offset = constraint.text.find('\0'); offset != std::string::npos) {
        throw Refusal("a null byte is not valid JSON. Remove it.").at(offset);
    }
    const auto root = std::make_shared<OrderedJson>();
    try {
        *root = parseOrderedJson(constraint.text, constraint.source);
    } catch (const Error& error) {
        return {{ConstraintProblem{error.what(), offsetOfSyntaxError(constraint.text)}}};
    }
    // References and the places in messages start at the schema itself, and offsets at its wrapper.
    const Unwrapped inner = unwrapSchema(*root);
    const auto document = std::make_shared<SchemaDocument>();
    Translation translation;
    try {
        *document = readSchema(*inner.schema, effort);
        Rules rules;
        translation.ebnf = grammarOf(rules, addSchemaRules(document->schemas.front(), rules, effort), false);
    } catch (Refusal& refusal) {
        if (refusal.pointer) {
            refusal.pointer->insert(0, inner.pointer);
        }
        throw;
    }
    for (const auto& [message, pointer] : document->warnings) {
        effort.spend(std::ranges::count(pointer, '/') * constraint.text.size() / 64);
        translation.check.warnings.push_back({fmt::format("{}: {}", constraint.source, message),
                                              offsetOfPointer(constraint.text, inner.pointer + pointer)});
    }
    if (std::ranges::any_of(document->schemas,
                            [](const Schema& each) { return each.uniqueItems || each.multipleOf; })) {
        translation.findViolation = checkFor(root, document);
    }
    return translation;
}

}  // namespace

Translation translate(const Constraint& constraint, const std::stop_token& stop) {
    Effort effort(stop);
    try {
        if (const std::optional<std::size_t> offset = findInvalidUtf8(constraint.text)) {
            throw Refusal("it is not valid UTF-8. Save it in that encoding.").at(*offset);
        }
        return constraint.kind == Constraint::Kind::Regex ? Translation{.ebnf = translateRegex(constraint.text, effort)}
                                                          : translateSchema(constraint, effort);
    } catch (const Refusal& refusal) {
        const std::string place = refusal.offset ? fmt::format(", at byte {}", *refusal.offset) : "";
        return {
            {ConstraintProblem{fmt::format("{}{}: {}", constraint.source, place, refusal.what()),
                               refusal.pointer ? offsetOfPointer(constraint.text, *refusal.pointer) : refusal.offset}}};
    }
}

}  // namespace kvscope::grammar
