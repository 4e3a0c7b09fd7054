// Reads a script's calls as texts. Each token that was fed in ends two of them: the text that the script meant, and the
// text that its model really saw. Where the indices make the two differ, the script has slipped.
#pragma once

#include "explain/script_model.h"
#include "explain/text_tree.h"
#include "protocol/explanation.h"

#include <stop_token>

namespace kvscope {

// `found` and `expected` are given beside the kinds that have them.
struct Slip {
    enum class Kind {
        UnmaskedPadding,  // found: the pad tokens
        MaskForgotten,    // found: the slot that an earlier call hid
        RightPadding,
        DoubleBos,
        WrongPosition,  // the position that the model used, and the right one
        FedAgain,       // found: the tokens that the cache held already
        EmptyCache,     // found: the tokens in the cache
        DroppedCache,   // found: the call whose keys are missing
        StaleCache,     // the id that the cache holds, and the one that the prompt has in that slot
        TrimmedCache,   // the tokens that were kept, and those that there were
    };

    Kind kind = Kind::WrongPosition;
    RunPlace place;
    int found = 0;
    int expected = 0;
};

// A row up to one of its slots.
struct RowText {
    int meant = emptyText;
    int seen = emptyText;
    int length = 0;  // without padding
    int paddingTokens = 0;
    bool seesPadding = false;         // `seen` has the padding that the first call hid
    std::optional<int> lastPosition;  // the one that the script gave the last token that is not padding
};

struct FedToken {
    RunPlace place;
    TokenId id = noValue;
    bool isPadding = false;
    RowText text;
    int previous = noValue;    // the token in the slot before
    int lastHidden = noValue;  // the latest token up to this one that the mask hid when it was fed in
    int slot = 0;
    int hiddenRun = 0;  // the hidden tokens in successive slots of its call that end with this one
};

class ScriptTexts {
public:
    // `run` and `models` must outlive this object. Throws Cancelled.
    ScriptTexts(const ScriptRun& run, std::span<const ScriptModel> models, const std::stop_token& stop);

    const TextTree& tree() const { return tree_; }
    const std::optional<Slip>& firstSlip() const { return firstSlip_; }
    const FedToken& at(int call, int row, int column) const { return tokens_[indexOf(call, row, column)]; }

    // The tokens of the row's text that are not padding, from its first up to `last`.
    std::vector<const FedToken*> textUpTo(const FedToken& last) const;

private:
    struct Start;

    int indexOf(int call, int row, int column) const;
    void readCall(int call, const std::stop_token& stop);
    Start startAfresh(const RunPlace& place, std::optional<int> continued);
    Start startFromCache(const RunPlace& place);
    void cutBack(Start& start, const RunPlace& place);
    bool predicts(int token, TokenId id) const;
    void checkMask(Start& start, const RunPlace& place);
    void showPadding(Start& start, int lastHidden);
    void checkAssumedText(Start& start, const RunPlace& place);
    bool repeatsCache(const RecordedCall& call, int row, int last) const;
    void readRow(RunPlace place, Start start, int leftPadding);
    void addToText(RowText& text, const RunPlace& place, bool isFresh);
    void noteSlip(const Slip& slip);

    const ScriptRun& run_;
    std::span<const ScriptModel> models_;
    TextTree tree_;
    std::vector<FedToken> tokens_;
    std::vector<int> firstTokens_;  // for each call, an index into `tokens_`
    std::optional<Slip> firstSlip_;
};

}  // namespace kvscope
