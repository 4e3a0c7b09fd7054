#include "grammar/call_translation.h"

#include "grammar/argument_rules.h"
#include "grammar/json_pointer.h"
#include "grammar/parameter_types.h"
#include "grammar/schema_rules.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace kvscope::grammar {
namespace {

// What one schema may take, and all of them together. A request should not wait for its grammar, and the limits of
// Rules must leave room for the names.
constexpr std::size_t stepsForTool = 400'000;
constexpr std::size_t stepsForAllTools = 4'000'000;
constexpr Rules::Size sizeForTool{2'000, 80'000};
constexpr Rules::Size sizeForSchemas{10'000, 400'000};
constexpr Rules::Size sizeForOutlines{18'000, 800'000};

constexpr std::size_t mostToolsInWarning = 6;

class CallWriter {
public:
    CallWriter(const OfferedTools& offered, const std::stop_token& stop)
        : offered_(offered), call_(*offered.format.rules), effort_(stop),
          arguments_(rules_, effort_, call_, marker(gemmaQuote)) {}

    Translation write() {
        const Rule rest = restOfBlock();
        const Rule names = rules_.add();
        for (const Tool& tool : offered_.tools) {
            rules_.addChoice(names, Phrase(tool.name));
        }
        const Phrase opening = call_.isWholeAnswer && offered_.format.tokenOf(call_.opening)
                                   ? Phrase(rules_.add({Phrase(), marker(call_.opening)}))
                                   : phraseOf(call_.isWholeAnswer ? "" : call_.opening);
        const Phrase block = (call_.headerNamesTool ? Phrase(names) : Phrase()) + opening + rest;
        // Calls are never indented. A model that may not write the text it wants would spend its tokens on that.
        const bool isMessage = offered_.format.isMessage();
        const Phrase gap = isMessage ? Phrase() : Phrase(rules_.add({Phrase(), " ", "\n", "\n\n"}));
        const Rule blocks = rules_.add({block});
        if (!isMessage) {
            rules_.addChoice(blocks, block + "\n");
        }
        if (offered_.allowsSeveral && call_.endToken.empty() && call_.separator.empty()) {
            rules_.addChoice(blocks, block + gap + phraseOf(call_.header) + blocks);
        }
        const auto opened = [](Opening each) { return Phrase(std::string(1, static_cast<char>(each))); };
        const Rule root = rules_.add({opened(Opening::Nothing) + blocks, opened(Opening::DroppedSpace) + gap + blocks,
                                      opened(Opening::Gap) + gap + blocks, opened(Opening::InsideCall) + rest});
        Translation translation{.ebnf = rules_.toEbnf(root)};
        if (!shortfalls_.empty()) {
            translation.check.warnings.push_back({warning()});
        }
        return translation;
    }

private:
    Rule restOfBlock() {
        const Rule anyArguments = rulesFor(OrderedJson::object()).first;
        const Rule afterName = anyOf(call_.afterName);
        const Rule named = rules_.add();
        for (const Tool& tool : offered_.tools) {
            const Rule arguments = argumentsOf(tool).value_or(anyArguments);
            rules_.addChoice(named, Phrase(offered_.spelledName(tool)) + afterName + arguments);
        }
        const Phrase call = Phrase(anyOf(call_.beforeName)) + named + anyOf(call_.afterArguments);
        const Rule more = rules_.add({phraseOf(call_.closing)});
        if (offered_.allowsSeveral && !call_.separator.empty()) {
            rules_.addChoice(more, phraseOf(call_.separator) + call + more);
        }
        return rules_.add({phraseOf(call_.listOpening) + call + more});
    }

    // Tries the whole schema, and then its outline.
    std::optional<Rule> argumentsOf(const Tool& tool) {
        const OrderedJson schema = parseOrderedJson(tool.schema, "A tool's schema");
        const std::string name = inQuotes(tool.name);
        if (const auto whole = effort_.spent() < stepsForAllTools ? attempt(schema, sizeForSchemas) : std::nullopt) {
            if (!whole->second.empty()) {
                shortfalls_.push_back(fmt::format("{} in {}", fmt::join(whole->second, ", "), name));
            }
            return whole->first;
        }
        if (const auto outline = attempt(outlineOf(schema), sizeForOutlines)) {
            shortfalls_.push_back(fmt::format("anything but the names and types of the parameters of {}", name));
            return outline->first;
        }
        shortfalls_.push_back(fmt::format("the schema of {}", name));
        return std::nullopt;
    }

    using Written = std::pair<Rule, std::set<std::string>>;  // with the keywords that are not enforced

    std::optional<Written> attempt(const OrderedJson& schema, Rules::Size total) {
        const Rules::Size before = rules_.size();
        effort_.allow(stepsForTool);
        try {
            Written written = rulesFor(schema);
            const Rules::Size size = rules_.size();
            if (size.rules <= std::min(total.rules, before.rules + sizeForTool.rules) &&
                size.bytes <= std::min(total.bytes, before.bytes + sizeForTool.bytes)) {
                return written;
            }
        } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the caller tries something simpler
        }
        rules_.rollBack(before);
        arguments_.forgetRulesFrom(before.rules);
        return std::nullopt;
    }

    Written rulesFor(const OrderedJson& schema) {
        const bool countsStrings = call_.syntax == ArgumentSyntax::PlainJson;
        SchemaDocument document = readToolSchema(schema, countsStrings, effort_);
        return {addArgumentRules(document.schemas.front(), arguments_), std::move(document.unenforced)};
    }

    Phrase marker(std::string_view name) const {
        const auto index = std::ranges::find(call_.tokens, name) - call_.tokens.begin();
        return offered_.format.tokenOf(name) ? markerStandIns.substr(index, 1) : name;
    }

    Phrase phraseOf(std::string_view pattern) const {
        Phrase phrase;
        std::string letters;
        const auto add = [&](const Phrase& next) {
            phrase += letters.empty() ? next : Phrase(std::exchange(letters, {})) + next;
        };
        while (!pattern.empty()) {
            const auto token =
                std::ranges::find_if(call_.tokens, [&](std::string_view name) { return pattern.starts_with(name); });
            if (token != call_.tokens.end()) {
                add(marker(*token));
            } else if (pattern.front() == spaceInPattern) {
                add(arguments_.space());
            } else if (pattern.front() == idInPattern) {
                add(CharacterSet{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}});
            } else {
                letters += pattern.front();
            }
            pattern.remove_prefix(token != call_.tokens.end() ? token->size() : 1);
        }
        add({});
        return phrase;
    }

    Rule anyOf(std::span<const std::string_view> patterns) {
        const Rule rule = rules_.add();
        for (const std::string_view pattern : patterns) {
            rules_.addChoice(rule, phraseOf(pattern));
        }
        return rule;
    }

    std::string warning() const {
        const std::size_t listed = std::min(shortfalls_.size(), mostToolsInWarning);
        const std::size_t more = shortfalls_.size() - listed;
        return fmt::format("The grammar of tool calls does not enforce {}{}. Check such arguments before you use them.",
                           fmt::join(std::span(shortfalls_).first(listed), "; "),
                           more > 0 ? fmt::format("; or parts of {} more schemas", more) : "");
    }

    const OfferedTools& offered_;
    const CallRules& call_;
    Effort effort_;
    Rules rules_;
    ArgumentRules arguments_;
    std::vector<std::string> shortfalls_;  // at most one for each tool
};

}  // namespace

Translation translateCalls(const OfferedTools& offered, const std::stop_token& stop) {
    try {
        return CallWriter(offered, stop).write();
    } catch (const Refusal&) {
        throw Error("The {} tools are too many, or their names too long, for a grammar. Offer fewer.",
                    offered.tools.size());
    }
}

}  // namespace kvscope::grammar
