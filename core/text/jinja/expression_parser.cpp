#include "text/jinja/expression_parser.h"

#include "plain_text.h"

#include <array>
#include <charconv>

namespace kvscope::jinja {
namespace {

struct Spelling {
    std::string_view text;
    Operator operation;
    int precedence;
};

constexpr int comparing = 0;
constexpr int tightest = 4;
constexpr auto spellings = std::to_array<Spelling>({
    {"==", Operator::Equal, comparing},
    {"!=", Operator::NotEqual, comparing},
    {"<", Operator::Less, comparing},
    {"<=", Operator::LessOrEqual, comparing},
    {">", Operator::Greater, comparing},
    {">=", Operator::GreaterOrEqual, comparing},
    {"in", Operator::In, comparing},
    {"+", Operator::Add, 1},
    {"-", Operator::Subtract, 1},
    {"~", Operator::Concatenate, 2},
    {"*", Operator::Multiply, 3},
    {"/", Operator::Divide, 3},
    {"//", Operator::FloorDivide, 3},
    {"%", Operator::Modulo, 3},
    {"**", Operator::Power, tightest},
});

void addOperand(Expression& parent, Expression operand) {
    parent.height = std::max(parent.height, operand.height + 1);
    if (parent.height > maxExpressionHeight) {
        failAtLine(parent.line,
                   fmt::format("an expression nests deeper than the limit of {} operators", maxExpressionHeight));
    }
    parent.operands.push_back(std::move(operand));
}

}  // namespace

Expression ExpressionParser::around(ExpressionKind kind, Expression first) const {
    Expression result = node(kind);
    addOperand(result, std::move(first));
    return result;
}

bool ExpressionParser::atEndOfTuple() const {
    return tokens_.at(TokenKind::TagEnd) || tokens_.at(")");
}

Expression ExpressionParser::tuple(bool allowConditional) {
    Expression first = allowConditional ? expression() : disjunction();
    if (!tokens_.at(",")) {
        return first;
    }
    Expression result = around(ExpressionKind::Tuple, std::move(first));
    while (tokens_.skip(",") && !atEndOfTuple()) {
        addOperand(result, allowConditional ? expression() : disjunction());
    }
    return result;
}

Expression ExpressionParser::target() {
    const TokenStream::Level level(tokens_);
    Expression first = singleTarget();
    if (!tokens_.at(",")) {
        return first;
    }
    Expression result = around(ExpressionKind::Tuple, std::move(first));
    while (tokens_.skip(",") && !atEndOfTuple() && !tokens_.at("in")) {
        addOperand(result, singleTarget());
    }
    return result;
}

Expression ExpressionParser::singleTarget() {
    if (tokens_.skip("(")) {
        Expression inner = target();
        tokens_.expect(")");
        return inner;
    }
    Expression result = word();
    if (result.kind != ExpressionKind::Variable) {
        failAtLine(result.line, "a constant cannot be assigned to");
    }
    if (tokens_.skip(".")) {
        result = around(ExpressionKind::Attribute, std::move(result));
        result.text = tokens_.expect(TokenKind::Name, "an attribute's name");
    }
    return result;
}

Expression ExpressionParser::expression() {
    const TokenStream::Level level(tokens_);
    Expression result = disjunction();
    while (tokens_.skip("if")) {
        result = around(ExpressionKind::Conditional, std::move(result));
        addOperand(result, disjunction());
        if (tokens_.skip("else")) {
            addOperand(result, expression());
        }
    }
    return result;
}

Expression ExpressionParser::disjunction() {
    Expression result = conjunction();
    while (tokens_.skip("or")) {
        result = around(ExpressionKind::Or, std::move(result));
        addOperand(result, conjunction());
    }
    return result;
}

Expression ExpressionParser::conjunction() {
    Expression result = negation();
    while (tokens_.skip("and")) {
        result = around(ExpressionKind::And, std::move(result));
        addOperand(result, negation());
    }
    return result;
}

Expression ExpressionParser::negation() {
    if (!tokens_.skip("not")) {
        return chain(comparing);
    }
    const TokenStream::Level level(tokens_);
    return around(ExpressionKind::Not, negation());
}

std::optional<Operator> ExpressionParser::takeOperator(int precedence) {
    if (precedence == comparing && tokens_.at("in", 1) && tokens_.skip("not")) {
        tokens_.next();
        return Operator::NotIn;
    }
    for (const Spelling& spelling : spellings) {
        if (spelling.precedence == precedence && tokens_.skip(spelling.text)) {
            return spelling.operation;
        }
    }
    return std::nullopt;
}

Expression ExpressionParser::chain(int precedence) {
    if (precedence > tightest) {
        return filtered(unary());
    }
    Expression result =
        around(precedence == comparing ? ExpressionKind::Comparison : ExpressionKind::Chain, chain(precedence + 1));
    while (const auto operation = takeOperator(precedence)) {
        addOperand(result, around(ExpressionKind::Operation, chain(precedence + 1)));
        result.operands.back().operation = *operation;
    }
    return std::move(result.operands.size() == 1 ? result.operands.front() : result);
}

Expression ExpressionParser::unary() {
    if (!tokens_.at("-") && !tokens_.at("+")) {
        return postfix(primary());
    }
    const TokenStream::Level level(tokens_);
    const ExpressionKind kind = tokens_.next().text == "-" ? ExpressionKind::Minus : ExpressionKind::Plus;
    return around(kind, unary());
}

Expression ExpressionParser::filtered(Expression subject) {
    while (true) {
        if (tokens_.skip("|")) {
            subject = filter(std::move(subject));
        } else if (tokens_.skip("is")) {
            subject =
                tokens_.skip("not") ? around(ExpressionKind::Not, test(std::move(subject))) : test(std::move(subject));
        } else if (tokens_.at("(")) {
            subject = around(ExpressionKind::Call, std::move(subject));
            addArguments(subject);
        } else {
            return subject;
        }
    }
}

Expression ExpressionParser::filter(Expression subject) {
    Expression result = around(ExpressionKind::Filter, std::move(subject));
    result.text = tokens_.expect(TokenKind::Name, "a filter's name");
    if (tokens_.at("(")) {
        addArguments(result);
    }
    return result;
}

Expression ExpressionParser::test(Expression subject) {
    Expression result = around(ExpressionKind::Test, std::move(subject));
    result.text = tokens_.expect(TokenKind::Name, "a test's name");
    const bool atWord = tokens_.at(TokenKind::Name) && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and");
    const bool atLiteral = tokens_.at(TokenKind::String) || tokens_.at(TokenKind::Integer) ||
                           tokens_.at(TokenKind::Float) || tokens_.at("[") || tokens_.at("{");
    if (tokens_.at("(")) {
        addArguments(result);
    } else if (atWord || atLiteral) {
        addOperand(result, postfix(primary()));
    }
    return result;
}

Expression ExpressionParser::postfix(Expression subject) {
    while (true) {
        if (tokens_.skip(".")) {
            const bool isIndex = tokens_.at(TokenKind::Integer);
            subject = around(isIndex ? ExpressionKind::Item : ExpressionKind::Attribute, std::move(subject));
            if (isIndex) {
                addOperand(subject, number());
            } else {
                subject.text = tokens_.expect(TokenKind::Name, "an attribute's name");
            }
        } else if (tokens_.skip("[")) {
            subject = subscript(std::move(subject));
            tokens_.expect("]");
        } else if (tokens_.at("(")) {
            subject = around(ExpressionKind::Call, std::move(subject));
            addArguments(subject);
        } else {
            return subject;
        }
    }
}

Expression ExpressionParser::subscript(Expression subject) {
    const auto bound = [&] {
        return tokens_.at(":") || tokens_.at("]") ? node(ExpressionKind::Constant) : expression();
    };
    Expression result = around(ExpressionKind::Item, std::move(subject));
    addOperand(result, tokens_.at(":") ? node(ExpressionKind::Constant) : tuple());
    if (tokens_.skip(":")) {
        result.kind = ExpressionKind::Slice;
        addOperand(result, bound());
        addOperand(result, tokens_.skip(":") ? bound() : node(ExpressionKind::Constant));
    }
    return result;
}

void ExpressionParser::addArguments(Expression& call) {
    tokens_.expect("(");
    while (!tokens_.skip(")")) {
        if (tokens_.skip("*")) {
            addOperand(call, around(ExpressionKind::Spread, expression()));
        } else if (tokens_.skip("**")) {
            addOperand(call, around(ExpressionKind::SpreadDict, expression()));
        } else if (tokens_.at(TokenKind::Name) && tokens_.at("=", 1)) {
            const std::string& name = tokens_.next().text;
            tokens_.next();
            addOperand(call, around(ExpressionKind::Keyword, expression()));
            call.operands.back().text = name;
        } else {
            addOperand(call, expression());
        }
        if (!tokens_.skip(",") && !tokens_.at(")")) {
            tokens_.unexpected("',' or ')'");
        }
    }
}

Expression ExpressionParser::primary() {
    if (tokens_.at(TokenKind::Name)) {
        return word();
    }
    if (tokens_.at(TokenKind::Integer) || tokens_.at(TokenKind::Float)) {
        return number();
    }
    if (tokens_.at(TokenKind::String)) {
        Expression result = node(ExpressionKind::String);
        while (tokens_.at(TokenKind::String)) {
            result.text += tokens_.next().text;
        }
        return result;
    }
    if (tokens_.skip("[")) {
        return collection(ExpressionKind::List, "]");
    }
    if (tokens_.skip("{")) {
        return collection(ExpressionKind::Dict, "}");
    }
    if (!tokens_.skip("(")) {
        tokens_.unexpected("an expression");
    }
    Expression result = tokens_.at(")") ? node(ExpressionKind::Tuple) : tuple();
    tokens_.expect(")");
    return result;
}

Expression ExpressionParser::word() {
    Expression result = node(ExpressionKind::Constant);
    const std::string& name = tokens_.expect(TokenKind::Name, "a name");
    if (name == "true" || name == "True" || name == "false" || name == "False") {
        result.constant = Value::boolean(name == "true" || name == "True");
    } else if (name != "none" && name != "None") {
        result.kind = ExpressionKind::Variable;
        result.text = name;
    }
    return result;
}

Expression ExpressionParser::number() {
    Expression result = node(ExpressionKind::Constant);
    const Token& token = tokens_.next();
    const char* end = token.text.data() + token.text.size();
    std::from_chars_result parsed{};
    if (token.kind == TokenKind::Float) {
        double real = 0;
        parsed = std::from_chars(token.text.data(), end, real);
        result.constant = Value::real(real);
    } else {
        std::int64_t integer = 0;
        const std::string prefix = lowerCased(token.text.substr(0, 2));
        const int base = prefix == "0x" ? 16 : prefix == "0o" ? 8 : prefix == "0b" ? 2 : 10;
        parsed = std::from_chars(token.text.data() + (base == 10 ? 0 : 2), end, integer, base);
        result.constant = Value::integer(integer);
    }
    if (parsed.ec != std::errc() || parsed.ptr != end) {
        failAtLine(token.line, fmt::format("'{}' is not a number that fits in 64 bits", abbreviate(token.text)));
    }
    return result;
}

Expression ExpressionParser::collection(ExpressionKind kind, std::string_view closer) {
    Expression result = node(kind);
    while (!tokens_.skip(closer)) {
        addOperand(result, expression());
        if (kind == ExpressionKind::Dict) {
            tokens_.expect(":");
            addOperand(result, expression());
        }
        if (!tokens_.skip(",") && !tokens_.at(closer)) {
            tokens_.unexpected(fmt::format("',' or '{}'", closer));
        }
    }
    return result;
}

}  // namespace kvscope::jinja
