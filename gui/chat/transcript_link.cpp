#include "chat/transcript_link.h"

#include "chat/chat_overlay.h"
#include "chat/transcript_view.h"
#include "state/chat_state.h"
#include "state/steering.h"

namespace kvscope {
namespace {

// Converts the span's turn index to that of `view`. The result is empty if the view does not show that turn.
std::optional<TurnSpan> spanWithin(const TranscriptView& view, std::optional<TurnSpan> span) {
    if (span) {
        span->turn -= view.firstRow();
    }
    return span && span->turn >= 0 && span->turn < view.turnCount() ? span : std::nullopt;
}

std::optional<TurnSpan> selectedSpanOf(const Selection& selection) {
    if (const std::optional<TokenRef>& token = selection.selectedToken()) {
        const AnswerToken& bytes = selection.shown().turns()[token->turn].tokens[token->token];
        return TurnSpan{.turn = token->turn, .begin = bytes.begin, .end = bytes.end};
    }
    const auto context = selection.selectedPromptToken() ? selection.inspectedContext() : std::nullopt;
    return context ? context->spanAt(selection.selectedPromptToken()->position) : std::nullopt;
}

bool chatAllows(const ChatState& chat, const Steering& steering, int turn, TurnCommand command) {
    const BranchPlace place = chat.conversation().placeOf(turn);
    switch (command) {
    case TurnCommand::Edit: return chat.canEditMessage(turn);
    case TurnCommand::Regenerate: return chat.canRegenerateTurn(turn);
    case TurnCommand::Continue: return steering.canContinue(turn);
    case TurnCommand::PreviousBranch: return place.index > 0;
    case TurnCommand::NextBranch: return place.index + 1 < place.count;
    default: return true;
    }
}

void linkSelection(TranscriptView* view, Selection& selection, const ConversationModel& conversation,
                   std::optional<int> candidate) {
    QObject::connect(view, &TranscriptView::tokenClicked, &selection, [view, &selection](TokenRef token) {
        selection.selectToken(TokenRef{.turn = view->firstRow() + token.turn, .token = token.token});
    });
    QObject::connect(view, &TranscriptView::textClicked, &selection,
                     [view, &selection](int turn, int byte) { selection.selectText(view->firstRow() + turn, byte); });
    QObject::connect(view, &TranscriptView::tokenStepRequested, &selection, [candidate, &selection](int offset) {
        if (candidate && candidate != selection.inspectedCandidate()) {
            selection.inspectCandidate(*candidate);
        }
        selection.selectBeside(selection.hasSelection() ? offset : 0);
    });
    if (&conversation == &selection.recording()) {
        QObject::connect(&selection, &Selection::scriptWillGrow, view, &TranscriptView::rememberPlace);
        QObject::connect(&selection, &Selection::scriptHasGrown, view, &TranscriptView::returnToPlace);
    }
    QObject::connect(&selection, &Selection::changed, view, [view, &selection, &conversation] {
        const bool isShown = &selection.shown() == &conversation;
        view->showText(isShown ? spanWithin(*view, selectedSpanOf(selection)) : std::nullopt);
        view->showFault(isShown ? spanWithin(*view, selection.faultToken()) : std::nullopt);
    });
}

std::vector<MarginMark> marginMarksWithin(const TranscriptView& view, std::vector<MarginMark> marks) {
    for (MarginMark& mark : marks) {
        mark.firstTurn -= view.firstRow();
        mark.lastTurn -= view.firstRow();
    }
    return marks;
}

}  // namespace

TranscriptView* makeTranscript(const QString& name, Selection& selection, const ChatOverlay& overlay,
                               const ConversationModel& conversation, std::optional<int> candidate,
                               std::function<bool(int, TurnCommand)> allows) {
    auto* view = new TranscriptView(conversation, candidate);
    view->setObjectName(name);
    linkSelection(view, selection, conversation, candidate);

    const auto isShown = [&selection, &conversation] { return &selection.shown() == &conversation; };
    TranscriptSources sources;
    sources.layersIn = [view, isShown, &overlay](TurnSpan visible) {
        visible.turn += view->firstRow();
        return isShown() ? overlay.layersIn(visible) : std::vector<MarkLayer>();
    };
    sources.tipAt = [view, isShown, &overlay](int turn, int byte) {
        return isShown() ? overlay.tipAt(view->firstRow() + turn, byte) : QString();
    };
    sources.allows = std::move(allows);
    view->setSources(std::move(sources));

    QObject::connect(&overlay, &ChatOverlay::layersChanged, view, &TranscriptView::sourcesChanged);
    QObject::connect(
        &overlay, &ChatOverlay::marginMarksChanged, view, [view, isShown, candidate, &selection, &overlay] {
            const bool isInspected = isShown() && (!candidate || candidate == selection.inspectedCandidate());
            view->setMarginMarks(isInspected ? marginMarksWithin(*view, overlay.marginMarks())
                                             : std::vector<MarginMark>());
        });
    return view;
}

CommandLink::CommandLink(Selection& selection, ChatState& chat, Steering& steering, const ChatOverlay& overlay)
    : view_(*makeTranscript(
          "transcript", selection, overlay, chat.conversation(), std::nullopt,
          [&chat, &steering](int turn, TurnCommand command) { return chatAllows(chat, steering, turn, command); })) {
    setParent(&view_);
    connect(&view_, &TranscriptView::commandRequested, this, [&chat, &steering](int turn, TurnCommand command) {
        if (command == TurnCommand::Regenerate) {
            chat.regenerateTurn(turn);
        } else if (command == TurnCommand::Continue) {
            steering.continueAnswer(turn);
        } else {
            chat.switchBranch(turn, command == TurnCommand::NextBranch ? 1 : -1);
        }
    });
    connect(&view_, &TranscriptView::edited, this, [this, &chat](int turn, const QString& text) {
        last_ = {.turn = turn, .turnId = view_.turns()[turn].id, .text = text};
        chat.editMessage(turn, text);
    });
}

bool CommandLink::reopen(const QString& draft) {
    const std::optional<Edit> edit = std::exchange(last_, std::nullopt);
    if (!edit || edit->text != draft || edit->turn >= view_.turnCount() ||
        view_.turns()[edit->turn].id != edit->turnId) {
        return false;
    }
    view_.edit(edit->turn, draft);
    return true;
}

}  // namespace kvscope
