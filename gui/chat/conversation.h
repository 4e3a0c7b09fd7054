// The turns of a chat and the step record behind each generated token. It knows nothing of widgets or the worker.
#pragma once

#include "history/branch_tree.h"
#include "protocol/answer.h"
#include "protocol/prompt_layout.h"
#include "protocol/step_record.h"

#include <QAbstractListModel>

#include <span>

namespace kvscope {

struct TokenRef {
    int turn = 0;
    int token = 0;

    bool operator==(const TokenRef&) const = default;
};

// Some bytes of a turn's text.
struct TurnSpan {
    int turn = 0;
    int begin = 0;
    int end = 0;
};

struct AnswerToken {
    int begin = 0;  // the bytes of the turn's text that it added: none for half a character or an EOS
    int end = 0;
    SharedStepRecord record;  // a recording may lack it

    // The budget of step records sets these.
    std::uint64_t cacheBytes = 0;  // see cacheBytesAt
    std::int64_t detailBytes = 0;
};

// What an answer's step records take of their budget.
struct RecordLedger {
    int countedTokens = 0;
    int trimmedTokens = 0;  // the oldest, whose records have lost their layers, pages and top tokens
    std::int64_t bytes = 0;
};

struct Throughput {
    int tokens = 0;
    double seconds = 0;

    double perSecond() const { return seconds > 0 ? tokens / seconds : 0; }
};

struct Turn {
    enum class Role { User, Assistant };

    Role role = Role::User;
    std::string text;
    int id = 0;            // given by the conversation, in which it is unique whatever the branch
    bool isPlain = false;  // a text that the model goes on with as it is, with no template; or what it added to one

    // The rest is an answer's.
    QString modelName;
    int contextTokens = 0;
    std::vector<std::string> layerDevices;    // empty when unknown, or when they changed in mid-answer
    std::vector<AnswerToken> tokens;          // they start after the text from which it was continued, if any
    std::vector<SharedPromptLayout> prompts;  // one more after each shift; each may build on an earlier turn's
    SharedStepRecord firstStep;   // says what was reused; after a pause or a shift, later steps may count less
    SharedStepRecord latestStep;  // of a prompt chunk, until there are tokens
    Throughput reading;
    Throughput writing;
    std::vector<QString> notices;
    std::optional<Finish> finish;  // empty while it streams
    std::optional<Fault> fault;
    std::optional<std::string> error;
    std::optional<std::uint64_t> seed;
    SharedCapture capture;
    SharedCapture recoveredCapture;
    bool isRecorded = false;   // its text is a capture's tokens, in which no Markdown is read
    int sequence = 0;          // its number among the answers that were written side by side
    bool isCandidate = false;  // one of several, none of which has been kept yet
    std::optional<Constraint::Kind> constraint;
    bool incomplete = false;  // it ended before its constraint was satisfied
    std::optional<CacheMiss> cacheMiss;
    bool isEdited = false;       // the user wrote its text, in place of the model's
    bool isInterrupted = false;  // the program ended while it was being written; its finish is Cancelled
    RecordLedger ledger;

    // Its prompt had a token that the model lacks, so that every later prompt with the same question would fail too.
    bool spoilsPrompts() const {
        return !isRecorded && tokens.empty() && fault && fault->kind == FaultKind::TokenOutOfRange;
    }

    // The token that wrote this byte of the text.
    std::optional<int> tokenAt(int byte) const;
};

// Where a turn stands among the versions of its message, the oldest first.
struct BranchPlace {
    int index = 0;
    int count = 1;

    bool operator==(const BranchPlace&) const = default;
};

struct TurnSetAside {
    int id = 0;
    bool wasCandidate = false;
};

// Its rows are the shown path through a tree of turns. Questions and answers take turns, but the last question may be
// followed by several candidates. In an answer that was read from a file, the step records have no layers and no top
// tokens.
class Conversation : public QAbstractListModel {
public:
    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;

    const std::vector<Turn>& turns() const { return turns_; }
    std::span<const Turn> candidates() const;

    // The first of the rows that answer the last question.
    int firstAnswerRow() const;

    std::vector<Message> messages(const std::string& systemPrompt) const;

    const BranchTree& tree() const { return tree_; }
    const Turn& turnWithId(int id) const;  // of any branch
    BranchPlace placeOf(int row) const;    // a candidate stands alone

    // The turn gets a new id, and is a sibling of those that were set aside from its row.
    void append(Turn turn);

    // These two take turns out of the tree as well.
    Turn takeLast();
    std::vector<Turn> takeAnswers();
    void assign(std::vector<Turn> turns);
    void assign(BranchTree tree, std::vector<Turn> turns);  // those of all branches, by rising id
    void clear() { assign({}); }

    // The rows from this one on leave the shown path, and stay in the tree. One that was under way counts as stopped.
    void setAsideFrom(int row);
    void bringBack(std::span<const TurnSetAside> turns);
    void showBranch(int id);

    // The others become its siblings, unless they have nothing to show.
    void keepCandidate(int candidate);

    // These change the last question's answers, which are under way. What comes for a discarded one is dropped.
    void addPrompt(int row, PromptLayout prompt);
    void addSteps(const std::vector<SharedStepRecord>& records);
    void addNotice(const QString& text);
    void finish(const Answer& answer);
    void interrupt();
    void fail(const std::string& error);
    void forgetDevices();

    // The engine has taken up the answer in this row: its tokens, and then `forcedStep`'s if that is not null, add
    // `pieces` to the text before them. One that had ended is under way again.
    void open(int row, std::span<const std::string> pieces, const SharedStepRecord& forcedStep);

    // Empty once it has been discarded.
    std::optional<int> rowOfSequence(int sequence) const;

private:
    std::span<Turn> lastAnswers() { return std::span(turns_).subspan(firstAnswerRow()); }
    void announceAnswersChanged();
    void addToPath(Turn turn);
    void moveToPath(const TurnSetAside& turn);
    void discard(int id);

    std::vector<Turn> turns_;
    BranchTree tree_;
    std::map<int, Turn> setAside_;  // the turns of other branches, by id
};

}  // namespace kvscope
