#include "state/recording.h"

#include "common/wording.h"

#include <algorithm>

namespace kvscope {
namespace {

// A capture is untrusted input, and laying out an unlimited amount of text would freeze the window.
constexpr int mostTokens = 16'384;
constexpr int longestPiece = 128;
constexpr int longestFaultText = 2'000;

// Returns the faulting token's position in its sequence. The fault's own position may be corrupt, so it is clamped.
int faultedPosition(const Capture& capture) {
    const Fault& fault = *capture.fault;
    const int position = fault.position.value_or(0);
    for (const CapturedStep& step : capture.steps) {
        for (const CapturedFeed& feed : step.feeds) {
            if (feed.sequence == fault.sequence && !feed.record) {
                return std::clamp(position, feed.position, feed.position + feed.count - 1);
            }
        }
    }
    return std::min(position, static_cast<int>(capture.sequences[fault.sequence].tokens.size()) - 1);
}

// Builds the answer turn of a sequence, without its text and tokens.
Turn answerOf(const Capture& capture, int number) {
    Turn answer{.role = Turn::Role::Assistant,
                .modelName = "Recorded from " + shortened(capture.model.name, longestPiece).toStdString(),
                .contextTokens = capture.model.contextTokens,
                .layerDevices = capture.model.layerDevices,
                .finish = Finish::Stop,
                .seed = capture.sequences[number].sampler.seed,
                .isRecorded = true};
    if (capture.sequences.size() > 1) {
        answer.modelName.insert(0, "Sequence " + std::to_string(number) + " · ");
    }
    if (capture.fault && capture.fault->sequence == number) {
        answer.finish = Finish::Fault;
        answer.fault = {.kind = capture.fault->kind,
                        .message = shortened(capture.fault->message, longestFaultText).toStdString(),
                        .remedy = shortened(capture.fault->remedy, longestFaultText).toStdString()};
    }
    return answer;
}

// Adds a sequence's two turns. The faulting sequence shows up to `mostTokens` tokens, and the others share that many.
void addSequence(Recording& recording, const Capture& capture, int number, std::span<const SharedStepRecord> records) {
    const CapturedSequence& sequence = capture.sequences[number];
    const auto length = static_cast<int>(sequence.pieces.size());
    Turn prompt{.role = Turn::Role::User};
    Turn answer = answerOf(capture, number);

    std::vector<SharedStepRecord> chosenBy(length + 1);  // indexed by the position of the sampled token
    answer.firstStep = records.empty() ? nullptr : records.front();
    for (const SharedStepRecord& record : records) {
        answer.latestStep = record;
        if (record->generated) {
            chosenBy[record->position + 1] = record;
        }
    }
    if (!answer.fault && answer.latestStep && answer.latestStep->position + 1 < sequence.promptTokens) {
        answer.notices.push_back(
            QString("The recording ends in this prompt, after %1 of its %2.")
                .arg(countText(answer.latestStep->position + 1), countText(sequence.promptTokens, "token"))
                .toStdString());
    }

    const int faulted = answer.fault ? faultedPosition(capture) : -1;
    const int room = answer.fault ? mostTokens : mostTokens / static_cast<int>(capture.sequences.size());
    const int end = faulted < 0 ? length : std::min(length, std::max(room, faulted + room / 2));
    const int first = std::max(0, end - room);
    if (end - first < length) {
        answer.notices.push_back(QString("Of %1, those at positions %2 to %3 are shown.")
                                     .arg(countText(length, "token"), countText(first), countText(end - 1))
                                     .toStdString());
    }
    // Answer tokens before the shown range are treated as prompt tokens.
    PromptLayout layout{.model = capture.model.fingerprint};
    for (int position = 0; position < std::clamp(sequence.promptTokens, first, end); ++position) {
        layout.ownTokens.push_back(
            {sequence.tokens[position], shortened(sequence.pieces[position], longestPiece).toStdString()});
    }
    for (int position = first; position < end; ++position) {
        const bool inPrompt = position < sequence.promptTokens;
        std::string& text = inPrompt ? prompt.text : answer.text;
        const auto begin = static_cast<int>(text.size());
        QString piece = shortened(sequence.pieces[position], longestPiece);
        if (position == faulted) {
            piece.replace('\n', "↵\n");  // makes the newline visible, so that it can be marked
        }
        text += piece.toStdString();
        if (position == faulted) {
            const int turn = static_cast<int>(recording.turns.size()) + (inPrompt ? 0 : 1);
            recording.faultToken = {.turn = turn, .begin = begin, .end = static_cast<int>(text.size())};
        }
        if (inPrompt) {
            PromptToken& token = layout.ownTokens[position];
            token.message = static_cast<int>(recording.turns.size());
            token.begin = begin;
            token.end = static_cast<int>(text.size());
        } else {
            answer.tokens.push_back(
                {.begin = begin, .end = static_cast<int>(text.size()), .record = chosenBy[position]});
        }
    }
    answer.prompts = {std::make_shared<const PromptLayout>(std::move(layout))};
    recording.turns.push_back(std::move(prompt));
    recording.turns.push_back(std::move(answer));
}

}  // namespace

Recording recordingOf(const Capture& capture) {
    Recording recording;
    std::vector<std::vector<SharedStepRecord>> records(capture.sequences.size());
    for (const CapturedStep& step : capture.steps) {
        for (const CapturedFeed& feed : step.feeds) {
            if (feed.record) {
                records[feed.sequence].push_back(feed.record);
                recording.expertLoad.add(*feed.record);
            }
        }
    }
    for (int number = 0; number < std::ssize(capture.sequences); ++number) {
        addSequence(recording, capture, number, records[number]);
    }
    return recording;
}

SharedStepRecord lastRecordBeforeFault(const Capture& capture) {
    SharedStepRecord last;
    for (const CapturedStep& step : capture.steps) {
        for (const CapturedFeed& feed : step.feeds) {
            if (feed.sequence != capture.fault->sequence) {
                continue;
            }
            if (!feed.record) {
                return last;
            }
            last = feed.record;
        }
    }
    return last;
}

CacheMark cacheMarkOf(const Capture& capture) {
    const Fault& fault = *capture.fault;
    if (const auto slot = slotOf(fault); slot && *slot >= 0 && *slot <= capture.model.contextTokens) {
        return {.layer = fault.layer, .position = *slot, .isSlot = true};
    }
    return {.layer = fault.layer, .position = fault.position.value_or(faultedPosition(capture))};
}

std::optional<TurnSpan> findFault(const Capture& capture, const std::vector<Turn>& turns) {
    const auto answer = std::find_if(turns.begin(), turns.end(), [&capture](const Turn& turn) {
        return turn.capture.get() == &capture || turn.recoveredCapture.get() == &capture;
    });
    if (answer == turns.end()) {
        return std::nullopt;
    }
    const auto row = static_cast<int>(answer - turns.begin());
    const CapturedSequence& sequence = capture.sequences[capture.fault->sequence];
    const int position = faultedPosition(capture);
    if (position >= sequence.promptTokens) {
        // The search starts at the newest token, because positions repeat after a context shift.
        const auto token = std::find_if(answer->tokens.rbegin(), answer->tokens.rend(), [&](const AnswerToken& drawn) {
            return drawn.record->position + 1 == position &&
                   drawn.record->generated->chosen.id == sequence.tokens[position];
        });
        if (token != answer->tokens.rend()) {
            return TurnSpan{.turn = row, .begin = token->begin, .end = token->end};
        }
    }
    const int question = row - 1 - (answer->isCandidate ? answer->sequence : 0);
    return TurnSpan{.turn = question, .end = static_cast<int>(turns[question].text.size())};
}

}  // namespace kvscope
