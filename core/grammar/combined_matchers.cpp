#include "grammar/combined_matchers.h"

#include "grammar/thinking.h"

#include <algorithm>

namespace kvscope::grammar {
namespace {

class EitherMatcher final : public TokenMatcher {
public:
    void add(std::unique_ptr<TokenMatcher> matcher) { branches_.push_back({std::move(matcher)}); }

    void fillMask(std::span<std::uint32_t> words) override {
        std::ranges::fill(words, 0);
        for (Branch& branch : branches_) {
            branch.mask.resize(words.size());
            branch.matcher->fillMask(branch.mask);
            std::ranges::transform(words, branch.mask, words.begin(), std::bit_or());
        }
    }

    void accept(TokenId id) override {
        std::erase_if(branches_, [id](const Branch& branch) { return !isAllowed(branch.mask, id); });
        for (const Branch& branch : branches_) {
            branch.matcher->accept(id);
        }
    }

    bool isComplete() const override {
        return std::ranges::any_of(branches_, [](const Branch& branch) { return branch.matcher->isComplete(); });
    }

    std::optional<std::string> violation() const override {
        return branches_.size() == 1 ? branches_.front().matcher->violation() : std::nullopt;
    }

private:
    struct Branch {
        std::unique_ptr<TokenMatcher> matcher;
        std::vector<std::uint32_t> mask;  // its latest
    };

    std::vector<Branch> branches_;
};

class DeferredMatcher final : public TokenMatcher {
public:
    explicit DeferredMatcher(std::function<std::unique_ptr<TokenMatcher>()> make) : make_(std::move(make)) {}

    void fillMask(std::span<std::uint32_t> words) override {
        if (!matcher_) {
            matcher_ = make_();
        }
        matcher_->fillMask(words);
    }

    void accept(TokenId id) override { matcher_->accept(id); }
    bool isComplete() const override { return matcher_ && matcher_->isComplete(); }
    std::optional<std::string> violation() const override { return matcher_ ? matcher_->violation() : std::nullopt; }

private:
    std::function<std::unique_ptr<TokenMatcher>()> make_;
    std::unique_ptr<TokenMatcher> matcher_;
};

}  // namespace

std::unique_ptr<TokenMatcher> eitherMatcher(std::unique_ptr<TokenMatcher> first, std::unique_ptr<TokenMatcher> second) {
    auto either = std::make_unique<EitherMatcher>();
    either->add(std::move(first));
    either->add(std::move(second));
    return either;
}

std::unique_ptr<TokenMatcher> deferredMatcher(std::function<std::unique_ptr<TokenMatcher>()> make) {
    return std::make_unique<DeferredMatcher>(std::move(make));
}

}  // namespace kvscope::grammar
