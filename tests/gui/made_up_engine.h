// Has a scripted backend give the window made-up events of a real model's shape.
#pragma once

#include "cache_layout.h"
#include "gui/scripted_backend.h"
#include "protocol/capture.h"
#include "state/window_state.h"

#include <array>
#include <cmath>

namespace kvscope::test {

// As in Gemma 3, five layers of every six have a sliding window.
class MadeUpEngine {
public:
    static constexpr int windowTokens = 1024;
    static constexpr int questionTokens = 6;
    static constexpr int slotBytes = 4096;

    MadeUpEngine(WindowState& state, ScriptedBackend& backend, int layers, int contextTokens)
        : state_(state), backend_(backend) {
        backend.takeOver();
        model_ = {.name = "made-up",
                  .family = "Gemma 3",
                  .contextTokens = contextTokens,
                  .hasChatTemplate = true,
                  .deviceId = "cpu",
                  .source = "made-up",
                  .fingerprint = "made-up",
                  .layerDevices = std::vector<std::string>(layers, "cpu")};
        for (int layer = 0; layer < layers; ++layer) {
            model_.layers.push_back({.windowTokens = layer % 6 == 5 ? 0 : windowTokens});
        }
        backend_.give(ModelLoaded{model_});
        deliver();
    }

    int answerTokens() const { return static_cast<int>(answer_.tokens.size()); }
    int positions() const { return static_cast<int>(context_.size()); }

    void ask() {
        question_.clear();
        const int row = state_.conversation.rowCount();
        for (int index = 0; index < questionTokens; ++index) {
            addToContext(question_, row, index == 0 ? "Tell" : wordAt(positions()));
        }
        state_.chat.send(QString::fromStdString(question_));
        answer_ = {.promptTokens = positions(), .cachedTokens = positions() - questionTokens};
    }

    void regenerate() {
        context_.resize(answer_.promptTokens);
        state_.chat.regenerate();
        answer_ = {.promptTokens = positions(), .cachedTokens = positions() - 1};
    }

    // The next three do the engine's share, and their events wait for `deliver`.
    void layOut() {
        backend_.give(PromptLaidOut{.layout = {.ownTokens = context_, .model = model_.fingerprint}});
        capture_ = {.model = model_};
    }

    SharedStepRecord write(double seconds) {
        const int position = positions() - 1;
        const std::string word = wordAt(position + 1);
        const auto wave = static_cast<float>(std::sin(position * 0.37) * std::sin(position * 0.011));
        GeneratedToken token{.step = answerTokens(), .entropy = 2 + 2 * wave, .text = word};
        for (int rank = 0; rank < 10; ++rank) {
            token.top.push_back({.id = position + 1 + rank,
                                 .label = wordAt(position + 1 + rank),
                                 .logit = static_cast<float>(20 - rank),
                                 .probability = (0.3F - wave / 4) / static_cast<float>(1 << rank)});
        }
        token.chosen = token.top.front();
        const auto record = std::make_shared<const StepRecord>(
            StepRecord{.position = position,
                       .fedTokens = answerTokens() == 0 ? answer_.promptTokens - answer_.cachedTokens : 1,
                       .promptTokens = answer_.promptTokens,
                       .cachedTokens = answer_.cachedTokens,
                       .seconds = seconds,
                       .layers = layersAt(position),
                       .generated = std::move(token),
                       .pages = pagesAt(position)});
        answer_.tokens.push_back(position + 1);
        addToContext(answer_.text, state_.conversation.rowCount() - 1, word);
        capture_.steps.push_back({.draws = true, .feeds = {{.position = position, .count = 1, .record = record}}});
        backend_.give(record);
        return record;
    }

    void finish() {
        CapturedSequence& sequence = capture_.sequences.emplace_back();
        for (const PromptToken& token : context_) {
            sequence.tokens.push_back(token.id);
            sequence.pieces.push_back(token.label);
        }
        Answer answer = answer_;
        answer.finish = Finish::Length;
        answer.capture = std::make_shared<const Capture>(std::exchange(capture_, {}));
        backend_.give(std::move(answer));
        backend_.give(RequestEnded{});
    }

    void deliver() { state_.requests.deliverEvents(); }

    void answerWhole(int tokens) {
        layOut();
        while (answerTokens() < tokens) {
            write(0.02);
        }
        finish();
        deliver();
    }

private:
    static std::string wordAt(int position) {
        constexpr std::array words = {" the",        " cache", " holds", " keys", " and",
                                      " **values**", " for",   " each",  " page"};
        return position % 61 == 0 ? ".\n\n" : words[position % words.size()];
    }

    void addToContext(std::string& text, int row, const std::string& label) {
        const auto begin = static_cast<int>(text.size());
        text += label;
        context_.push_back({positions(), label, row, begin, static_cast<int>(text.size())});
    }

    std::vector<LayerRecord> layersAt(int position) const {
        std::vector<LayerRecord> layers;
        layers.reserve(model_.layers.size());
        for (const LayerSummary& layer : model_.layers) {
            const int window = layer.windowTokens;
            const int first = window > 0 ? std::max(0, position + 1 - window) : 0;
            const int count = (position / pageTokens + 1 - first / pageTokens) * pageTokens;
            layers.push_back({window,
                              first,
                              position,
                              count,
                              std::uint64_t{slotBytes} * count,
                              {{first / pageTokens * pageTokens, position + 1}}});
        }
        return layers;
    }

    std::shared_ptr<const PageMap> pagesAt(int position) {
        const int count = position / pageTokens + 1;
        if (!pages_ || std::ssize(pages_->groups.back().pages) != count) {
            constexpr int slidingPages = windowTokens / pageTokens + 1;
            PageMap::Holder holder{.pages = {{}, {}}};
            for (int page = 0; page < count; ++page) {
                holder.pages[0].push_back(page < count - slidingPages ? -1 : page % slidingPages);
                holder.pages[1].push_back(page);
            }
            pages_ = std::make_shared<const PageMap>(
                PageMap{.groups = {{windowTokens, std::vector(std::min(count, slidingPages), PageUse::Own)},
                                   {0, std::vector(count, PageUse::Own)}},
                        .holders = {std::move(holder)}});
        }
        return pages_;
    }

    WindowState& state_;
    ScriptedBackend& backend_;
    ModelSummary model_;
    std::vector<PromptToken> context_;
    std::string question_;
    Answer answer_;
    Capture capture_;
    std::shared_ptr<const PageMap> pages_;
};

}  // namespace kvscope::test
