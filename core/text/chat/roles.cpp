#include "text/chat/roles.h"

#include "plain_text.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

struct RoleName {
    std::string_view name;
    std::string_view standard;
    bool mayBeNative = false;  // some templates handle this role name themselves
};

constexpr auto roleNames = std::to_array<RoleName>({{"system", "system"},
                                                    {"developer", "system", true},
                                                    {"user", "user"},
                                                    {"human", "user"},
                                                    {"prompter", "user"},
                                                    {"assistant", "assistant"},
                                                    {"ai", "assistant"},
                                                    {"bot", "assistant"},
                                                    {"chatbot", "assistant"},
                                                    {"chatgpt", "assistant"},
                                                    {"gpt", "assistant"},
                                                    {"model", "assistant"},
                                                    {"tool", "tool"},
                                                    {"function", "tool"},
                                                    {"ipython", "tool", true},
                                                    {"observation", "tool", true}});

std::string plainRole(std::string_view role) {
    std::string plain = lowerCased(role);
    std::erase(plain, ' ');
    return plain;
}

const RoleName* findRoleName(std::string_view role) {
    const auto* found = std::ranges::find(roleNames, plainRole(role), &RoleName::name);
    return found != roleNames.end() ? found : nullptr;
}

bool quotesWord(std::string_view text, std::string_view word) {
    return std::ranges::any_of(std::string_view("'\""), [&](char quote) {
        return text.find(quote + std::string(word) + quote) != std::string_view::npos;
    });
}

}  // namespace

std::string_view standardRole(std::string_view role) {
    const RoleName* known = findRoleName(role);
    return known != nullptr ? known->standard : std::string_view();
}

std::string roleForTemplate(std::string_view role, std::string_view templateText) {
    const RoleName* known = findRoleName(role);
    if (known == nullptr) {
        const std::string plain = plainRole(role);
        return !quotesWord(templateText, role) && quotesWord(templateText, plain) ? plain : std::string(role);
    }
    // A template with no branch for tools writes the role as it is, and its model was trained on some such name.
    const bool keepsName =
        known->name != known->standard && ((known->mayBeNative && quotesWord(templateText, known->name)) ||
                                           (known->standard == "tool" && !quotesWord(templateText, "tool")));
    return std::string(keepsName ? known->name : known->standard);
}

}  // namespace kvscope
