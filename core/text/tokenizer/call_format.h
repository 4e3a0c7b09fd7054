// How a model writes its tool calls. Each format is data, from which both the parser and the grammar work.
#pragma once

#include "protocol/token_id.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

class Tokenizer;

enum class ArgumentSyntax {
    PlainJson,
    Python,  // (city='Oslo', exact=True)
    Gemma,   // {city:<|"|>Oslo<|"|>,exact:true}
    Xml,     // <parameter=city>\nOslo\n</parameter> for each, and then </function>
};

inline constexpr std::string_view gemmaQuote = "<|\"|>";
inline constexpr std::string_view parameterOpening = "<parameter=";
inline constexpr std::string_view afterParameterName = ">\n";
inline constexpr std::string_view parameterClosing = "</parameter>";
inline constexpr std::string_view functionClosing = "</function>";

// In the patterns of CallRules, these stand for optional white space, and for a letter or digit of the call's id.
inline constexpr char spaceInPattern = '~';
inline constexpr char idInPattern = '#';

// A block is `opening`, `listOpening`, one call or several with a `separator` between them, and `closing`. A call is
// `beforeName`, the name, `afterName`, the arguments and `afterArguments`, where each list holds the ways to write it.
struct CallRules {
    std::vector<std::string_view> inTemplate;  // the chat template must hold all of these
    std::vector<std::string_view> tokens;      // a vocabulary that lacks one of these markers spells it in letters

    std::string_view opening;
    std::string_view listOpening;
    std::vector<std::string_view> beforeName{""};
    std::vector<std::string_view> afterName{""};
    ArgumentSyntax syntax = ArgumentSyntax::PlainJson;
    std::vector<std::string_view> afterArguments{""};
    std::string_view separator;
    std::string_view closing;

    // If set, a call is a message of its own that starts with this. AnswerFormat finds it, and hides its markers.
    std::string_view header;
    bool headerNamesTool = false;

    bool isWholeAnswer = false;  // the opening is optional, so only the answer's start can be a call
    bool sortsKeys = false;
    std::string_view endToken;  // if set, the first call ends the turn, and this token is one way to end it
};

// The rules of one model, with the ids of its markers.
struct CallFormat {
    bool isMessage() const { return !rules->header.empty(); }
    std::optional<TokenId> tokenOf(std::string_view marker) const;

    const CallRules* rules = nullptr;
    std::vector<std::optional<TokenId>> tokens;  // for each of the rules' tokens
};

// These return nothing if the template shows no known way to call a tool.
const CallRules* findCallRules(std::string_view chatTemplate);
std::optional<CallFormat> findCallFormat(const Tokenizer& tokenizer, std::string_view chatTemplate);

}  // namespace kvscope
