#include "chat/transcript_link.h"

#include "chat/chat_overlay.h"
#include "chat/transcript_view.h"
#include "workbench.h"

namespace kvscope {
namespace {

// The span as `view` counts turns; empty if it does not show that one.
std::optional<TurnSpan> spanWithin(const TranscriptView& view, std::optional<TurnSpan> span) {
    if (span) {
        span->turn -= view.firstRow();
    }
    return span && span->turn >= 0 && span->turn < view.turnCount() ? span : std::nullopt;
}

std::optional<TurnSpan> selectedSpanOf(const Workbench& workbench) {
    if (const std::optional<TokenRef>& token = workbench.selectedToken()) {
        const AnswerToken& bytes = workbench.shown().turns()[token->turn].tokens[token->token];
        return TurnSpan{.turn = token->turn, .begin = bytes.begin, .end = bytes.end};
    }
    const auto context = workbench.selectedPromptToken() ? workbench.inspectedContext() : std::nullopt;
    return context ? context->spanAt(workbench.selectedPromptToken()->position) : std::nullopt;
}

bool workbenchAllows(const Workbench& workbench, int turn, TurnCommand command) {
    const BranchPlace place = workbench.conversation().placeOf(turn);
    switch (command) {
    case TurnCommand::Edit: return workbench.canEditMessage(turn);
    case TurnCommand::Regenerate: return workbench.canSend();
    case TurnCommand::Continue: return workbench.canContinue(turn);
    case TurnCommand::PreviousBranch: return place.index > 0;
    case TurnCommand::NextBranch: return place.index + 1 < place.count;
    default: return true;
    }
}

void linkCommands(TranscriptView* view, Workbench& workbench) {
    QObject::connect(view, &TranscriptView::commandRequested, &workbench, [&workbench](int turn, TurnCommand command) {
        if (command == TurnCommand::Regenerate) {
            workbench.regenerateTurn(turn);
        } else if (command == TurnCommand::Continue) {
            workbench.continueAnswer(turn);
        } else {
            workbench.switchBranch(turn, command == TurnCommand::NextBranch ? 1 : -1);
        }
    });
    for (const auto signal :
         {&Workbench::activityChanged, &Workbench::modelChanged, &Workbench::answerSettingsChanged}) {
        QObject::connect(&workbench, signal, view, &TranscriptView::sourcesChanged);
    }
}

void linkSelection(TranscriptView* view, Workbench& workbench, const ConversationModel& conversation,
                   std::optional<int> candidate) {
    QObject::connect(view, &TranscriptView::tokenClicked, &workbench, [view, &workbench](TokenRef token) {
        workbench.selectToken(TokenRef{.turn = view->firstRow() + token.turn, .token = token.token});
    });
    QObject::connect(view, &TranscriptView::textClicked, &workbench,
                     [view, &workbench](int turn, int byte) { workbench.selectText(view->firstRow() + turn, byte); });
    QObject::connect(view, &TranscriptView::tokenStepRequested, &workbench, [candidate, &workbench](int offset) {
        if (candidate && candidate != workbench.inspectedCandidate()) {
            workbench.inspectCandidate(*candidate);
        }
        if (const auto context = workbench.selectedPromptToken() ? workbench.inspectedContext() : std::nullopt) {
            workbench.selectPosition(*context, workbench.selectedPromptToken()->position + offset);
        } else if (const auto token = workbench.tokenBeside(workbench.selectedToken() ? offset : 0)) {
            workbench.selectToken(token);
        }
    });
    QObject::connect(&workbench, &Workbench::selectionChanged, view, [view, &workbench, &conversation] {
        const bool isShown = &workbench.shown() == &conversation;
        view->showText(isShown ? spanWithin(*view, selectedSpanOf(workbench)) : std::nullopt);
        view->showFault(isShown ? spanWithin(*view, workbench.faultToken()) : std::nullopt);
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

TranscriptView* makeTranscript(const QString& name, Workbench& workbench, const ChatOverlay& overlay,
                               const ConversationModel& conversation, std::optional<int> candidate) {
    auto* view = new TranscriptView(conversation, candidate);
    view->setObjectName(name);
    linkSelection(view, workbench, conversation, candidate);

    const auto isShown = [&workbench, &conversation] { return &workbench.shown() == &conversation; };
    TranscriptSources sources;
    sources.layersIn = [view, isShown, &overlay](TurnSpan visible) {
        visible.turn += view->firstRow();
        return isShown() ? overlay.layersIn(visible) : std::vector<MarkLayer>();
    };
    sources.tipAt = [view, isShown, &overlay](int turn, int byte) {
        return isShown() ? overlay.tipAt(view->firstRow() + turn, byte) : QString();
    };
    if (&conversation == &workbench.conversation() && !candidate) {
        sources.allows = [&workbench](int turn, TurnCommand command) {
            return workbenchAllows(workbench, turn, command);
        };
        linkCommands(view, workbench);
    }
    view->setSources(std::move(sources));

    QObject::connect(&overlay, &ChatOverlay::layersChanged, view, &TranscriptView::sourcesChanged);
    QObject::connect(
        &overlay, &ChatOverlay::marginMarksChanged, view, [view, isShown, candidate, &workbench, &overlay] {
            const bool isInspected = isShown() && (!candidate || candidate == workbench.inspectedCandidate());
            view->setMarginMarks(isInspected ? marginMarksWithin(*view, overlay.marginMarks())
                                             : std::vector<MarginMark>());
        });
    return view;
}

EditLink::EditLink(Workbench& workbench, TranscriptView& view) : QObject(&view), view_(view) {
    connect(&view, &TranscriptView::edited, this, [this, &workbench](int turn, const QString& text) {
        last_ = {.turn = turn, .turnId = view_.turns()[turn].id, .text = text};
        workbench.editMessage(turn, text);
    });
}

bool EditLink::reopen(const QString& draft) {
    const std::optional<Edit> edit = std::exchange(last_, std::nullopt);
    if (!edit || edit->text != draft || edit->turn >= view_.turnCount() ||
        view_.turns()[edit->turn].id != edit->turnId) {
        return false;
    }
    view_.edit(edit->turn, draft);
    return true;
}

}  // namespace kvscope
