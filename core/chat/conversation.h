// The turns of a chat, with their branches and the step record behind each generated token.
#pragma once

#include "chat/branch_tree.h"
#include "chat/expert_load.h"
#include "chat/thought_block.h"
#include "protocol/answer.h"
#include "protocol/prompt_layout.h"
#include "protocol/step_record.h"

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
    int begin = 0;  // the bytes that it added to the text, which are none for half a character or an EOS
    int end = 0;
    SharedStepRecord record;  // a recording may lack it

    // keepRecordsWithinBudget fills in these two.
    std::uint64_t cacheBytes = 0;  // see cacheBytesAt
    std::int64_t detailBytes = 0;
};

// How much of the memory budget an answer's step records use.
struct RecordLedger {
    int countedTokens = 0;
    int trimmedTokens = 0;  // the oldest tokens, whose records have lost their details
    std::int64_t bytes = 0;
};

struct Throughput {
    int tokens = 0;
    double seconds = 0;

    double perSecond() const { return seconds > 0 ? tokens / seconds : 0; }
};

struct Turn {
    enum class Role { User, Assistant };  // a given system message or tool result is on the user's side

    Role role = Role::User;
    std::string text;
    int id = 0;            // unique among all branches; the conversation assigns it
    bool isPlain = false;  // the prompt or the output of a plain completion, which uses no chat template

    // A given turn is a message of a served request's prompt. These are its Message::role and Message::otherFields.
    std::string givenRole;
    std::string givenFields;
    TemplateVariables variables;  // the conversation's tools and other variables, which only its first turn holds

    // Only answers use the remaining fields.
    std::string modelName;
    int contextTokens = 0;
    std::vector<std::string> layerDevices;    // empty when unknown, or when they changed in mid-answer
    std::vector<AnswerToken> tokens;          // in a continued answer, these start after the given text
    std::vector<SharedPromptLayout> prompts;  // each context shift adds one, which may build on an earlier prompt
    SharedStepRecord firstStep;               // tells how much of the prompt was cached; later steps may count less
    SharedStepRecord latestStep;              // a prefill step, until the first token is sampled
    Throughput reading;
    Throughput writing;
    std::vector<std::string> notices;
    std::optional<Finish> finish;  // empty while it streams
    std::optional<Fault> fault;
    std::optional<std::string> error;
    std::optional<std::uint64_t> seed;
    SharedCapture capture;
    SharedCapture recoveredCapture;
    bool isRecorded = false;   // the text comes from a capture, and is not read as Markdown
    int sequence = 0;          // its index among the answers that were generated in parallel
    bool isCandidate = false;  // one of several parallel answers, none of which has been kept yet
    std::optional<Constraint::Kind> constraint;
    bool incomplete = false;  // it ended before its constraint was satisfied
    std::optional<CacheMiss> cacheMiss;
    bool isEdited = false;       // the user wrote its text, in place of the model's
    bool isInterrupted = false;  // the program ended while it was being written; its finish is Cancelled
    RecordLedger ledger;
    std::vector<ToolCall> toolCalls;  // in the order of the text
    bool isServed = false;            // a client asked for it, so the chat's settings did not apply

    bool isGiven() const { return !givenRole.empty(); }

    // Whether the prompt had a token that the model lacks. Every later prompt with that question would fail too.
    bool spoilsPrompts() const {
        return !isRecorded && tokens.empty() && fault && fault->kind == FaultKind::TokenOutOfRange;
    }

    // The token that wrote this byte of the text.
    std::optional<int> tokenAt(int byte) const;
};

// Splits an answer into its reasoning and its reply. The result is empty for a turn without reasoning.
std::optional<Thought> thoughtOf(const Turn& turn);

// A turn's index among the versions of its message, counted from the oldest.
struct BranchPlace {
    int index = 0;
    int count = 1;

    bool operator==(const BranchPlace&) const = default;
};

struct TurnSetAside {
    int id = 0;
    bool wasCandidate = false;
};

// The rows are the shown path through a tree of turns. Questions and answers alternate, but several candidates may
// follow the last question, and given turns come in any order. The step records of an answer that was read from a file
// have no layers or top tokens.
class Conversation {
public:
    virtual ~Conversation() = default;

    int rowCount() const { return static_cast<int>(turns_.size()); }
    const std::vector<Turn>& turns() const { return turns_; }
    std::span<const Turn> candidates() const;

    // The first of the rows that answer the last question, or that follow the last given turn.
    int firstAnswerRow() const;

    std::vector<Message> messages(const std::string& systemPrompt) const;
    TemplateVariables variables() const { return turns_.empty() ? TemplateVariables() : turns_.front().variables; }

    // Covers the steps of every branch since the conversation was opened, or since another model took it over.
    const ExpertLoad& expertLoad() const { return expertLoad_; }

    const BranchTree& tree() const { return tree_; }
    const Turn& turnWithId(int id) const;  // searches every branch
    BranchPlace placeOf(int row) const;    // a candidate counts as having no siblings

    // The turn gets a new id, and is a sibling of those that were set aside from its row.
    void append(Turn turn);

    // These two remove the turns from the tree as well as from the shown path.
    Turn takeLast();
    std::vector<Turn> takeAnswers();
    void assign(std::vector<Turn> turns, ExpertLoad expertLoad = {});
    void assign(BranchTree tree, std::vector<Turn> turns);  // the turns of all branches, sorted by id
    void clear() { assign({}); }

    // Takes this row and the later ones off the shown path, but keeps them in the tree. An answer that is still
    // streaming is marked as stopped.
    void setAsideFrom(int row);
    void bringBack(std::span<const TurnSetAside> turns);
    void showBranch(int id);

    // The other candidates become its siblings, except for the empty ones, which are discarded.
    void keepCandidate(int candidate);

    // These update the answers to the last question as they stream. Updates for a discarded answer are ignored.
    void addPrompt(int row, PromptLayout prompt);
    void addSteps(const std::vector<SharedStepRecord>& records);
    void addNotice(const std::string& text);
    void finish(const Answer& answer);
    void interrupt();
    void fail(const std::string& error);
    void forgetDevices();

    // Resumes the answer in this row, even if it had finished. `pieces` has the text of each of its tokens, followed by
    // the text of the token of `forcedStep`, unless that is null.
    void open(int row, std::span<const std::string> pieces, const SharedStepRecord& forcedStep);

    // Returns nothing if the answer has been discarded.
    std::optional<int> rowOfSequence(int sequence) const;

protected:
    // The window's item model overrides these to follow the changes.
    enum class RowChange { Insert, Remove, Reset };
    virtual void beginChange(RowChange /*change*/, int /*firstRow*/, int /*lastRow*/) {}
    virtual void endChange(RowChange /*change*/) {}
    virtual void announceAnswersChanged() {}

    // Receives a capture that no longer fits the budget of step records, so that another thread can free it.
    virtual void release(SharedCapture capture) { capture.reset(); }

private:
    std::span<Turn> lastAnswers() { return std::span(turns_).subspan(firstAnswerRow()); }
    void addToPath(Turn turn);
    void moveToPath(const TurnSetAside& turn);
    void discard(int id);

    std::vector<Turn> turns_;
    BranchTree tree_;
    std::map<int, Turn> setAside_;  // the turns of other branches, by id
    ExpertLoad expertLoad_;
    std::string expertLoadModel_;  // the name of the model whose steps were last counted
};

}  // namespace kvscope
