#include "chat/selection_source.h"

#include "chat/conversation.h"
#include "chat/turn_passages.h"
#include "utf8.h"

#include <QStringList>

#include <algorithm>

namespace kvscope {
namespace {

// A displayed character, and the source byte at which it starts.
struct ShownByte {
    TextPosition position;
    int byte = 0;
};

// A turn's thought or its reply: passages that come from one stretch of its text.
class SourcedPart {
public:
    SourcedPart(std::span<const Passage> all, int first, int end, std::string_view text, int firstByte, int endByte)
        : passages_(all), first_(first), end_(end), text_(text.substr(0, endByte)), firstByte_(firstByte) {
        for (int passage = first; passage < end; ++passage) {
            for (int offset = 0; offset < std::ssize(all[passage].sources); ++offset) {
                if (const int byte = all[passage].sources[offset]; byte != Passage::noSource) {
                    shown_.push_back({{passage, offset}, byte});
                }
            }
        }
    }

    QString between(TextPosition begin, TextPosition end) const {
        const auto first = std::ranges::lower_bound(shown_, begin, {}, &ShownByte::position);
        const auto next = std::ranges::lower_bound(shown_, end, {}, &ShownByte::position);
        if (first == next && (begin.passage >= first_ && end.passage < end_)) {
            return {};
        }
        std::size_t from = first == shown_.begin() ? firstByte_ : startOf(first);
        std::size_t to = next == shown_.end() ? text_.size() : endOf(next);
        from = std::min(text_.find_first_not_of('\n', from), text_.size());
        to = std::max(from, to);
        return QString::fromStdString(std::string(text_.substr(from, to - from)));
    }

private:
    using Shown = std::vector<ShownByte>::const_iterator;

    bool isStyled(const ShownByte& character) const {
        const int offset = character.position.offset;
        return std::ranges::any_of(passages_[character.position.passage].runs, [offset](const StyledRun& run) {
            return run.start <= offset && offset < run.start + run.length && run.style != TextStyle{};
        });
    }

    bool isCode(const ShownByte& character) const {
        return passages_[character.position.passage].kind == Passage::Kind::Code;
    }

    std::size_t after(const ShownByte& character) const {
        if (const std::size_t last = text_.find_first_not_of(entityCharacters, character.byte + 1);
            text_[character.byte] == '&' && last < text_.size() && text_[last] == ';') {
            return last + 1;
        }
        return nextCharacter(text_, character.byte);
    }

    // Hidden markup between two characters belongs to the character that it styles. Between two lines, each line keeps
    // its own markup, and a line of code includes the fence beside it.
    std::size_t startOf(Shown first) const {
        if (first == shown_.end()) {
            return text_.size();
        }
        const auto byte = static_cast<std::size_t>(first->byte);
        const std::size_t hidden = std::min(after(first[-1]), byte);
        const std::string_view gap = text_.substr(hidden, byte - hidden);
        std::size_t lineBreak = gap.rfind('\n');
        if (lineBreak == std::string_view::npos) {
            return isStyled(*first) && !isStyled(first[-1]) ? hidden : byte;
        }
        if (const std::size_t fence = gap.find_last_of("`~"); isCode(*first) && fence != std::string_view::npos) {
            lineBreak = gap.rfind('\n', fence);
        }
        return hidden + lineBreak + 1;
    }

    std::size_t endOf(Shown next) const {
        if (next == shown_.begin()) {
            return firstByte_;
        }
        const auto byte = static_cast<std::size_t>(next->byte);
        const std::size_t hidden = std::min(after(next[-1]), byte);
        const std::string_view gap = text_.substr(hidden, byte - hidden);
        std::size_t lineBreak = gap.find('\n');
        if (lineBreak == std::string_view::npos) {
            return isStyled(next[-1]) && !isStyled(*next) ? byte : hidden;
        }
        if (const std::size_t fence = gap.find_first_of("`~"); isCode(next[-1]) && fence != std::string_view::npos) {
            lineBreak = std::min(gap.find('\n', fence), gap.size());
        }
        return hidden + lineBreak;
    }

    static constexpr std::string_view entityCharacters = "#0123456789ABCDEFXabcdefglmnopqstux";

    std::span<const Passage> passages_;
    int first_;
    int end_;
    std::string_view text_;  // the turn's text, up to the end of this part
    std::size_t firstByte_;
    std::vector<ShownByte> shown_;
};

QString shownTextOf(std::span<const Passage> passages, int first, int end, TextPosition from, TextPosition to) {
    QStringList lines;
    for (int index = std::max(first, from.passage); index < end && index <= to.passage; ++index) {
        const QString& text = passages[index].text;
        lines << (index == to.passage ? text.left(to.offset) : text).mid(index == from.passage ? from.offset : 0);
    }
    return lines.join('\n');
}

bool isWithinOneCodeBlock(std::span<const Passage> passages, TextPosition begin, TextPosition end) {
    return end.passage < std::ssize(passages) && passages[begin.passage].kind == Passage::Kind::Code &&
           std::ranges::none_of(passages.subspan(begin.passage + 1, end.passage - begin.passage), &Passage::opensBlock);
}

}  // namespace

QString sourceOfSelection(const Turn& turn, bool isUnfolded, TextPosition begin, TextPosition end) {
    const std::vector<Passage> passages = passagesOf(turn, isUnfolded);
    const auto count = static_cast<int>(passages.size());
    if (isWithinOneCodeBlock(passages, begin, end)) {
        return shownTextOf(passages, 0, count, begin, end);
    }
    const std::optional<Thought> thought = turn.role == Turn::Role::User ? std::nullopt : thoughtOf(turn);
    QStringList parts;
    for (int first = 0, next = 0; first < count; first = next) {
        const Passage& passage = passages[first];
        do {
            ++next;
        } while (next < count && passages[next].inThought == passage.inThought &&
                 (passage.isOurOwn() ? !passages[next].opensBlock : !passages[next].isOurOwn()));
        if (next <= begin.passage || first > end.passage || passage.kind == Passage::Kind::Fold) {
            continue;
        }
        if (passage.isOurOwn()) {
            parts << shownTextOf(passages, first, next, begin, end);
        } else {
            const int firstByte = !thought ? 0 : passage.inThought ? thought->begin : thought->reply;
            const int endByte = thought && passage.inThought ? thought->end : static_cast<int>(turn.text.size());
            parts << SourcedPart(passages, first, next, turn.text, firstByte, endByte).between(begin, end);
        }
    }
    parts.removeAll(QString());
    return parts.join("\n\n");
}

}  // namespace kvscope
