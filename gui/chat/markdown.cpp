#include "chat/markdown.h"

#include "chat/false_markup.h"

#include <QStringList>
#include <md4c.h>

#include <functional>
#include <optional>

namespace kvscope {
namespace {

// Decodes numeric character references and the common named entities. Any other entity is left as written.
QString decodeEntity(const QString& entity) {
    const QString name = entity.mid(1, entity.size() - 2);
    if (name.startsWith('#')) {
        const bool hexadecimal = name.startsWith("#x", Qt::CaseInsensitive);
        const char32_t code = name.mid(hexadecimal ? 2 : 1).toUInt(nullptr, hexadecimal ? 16 : 10);
        return code <= QChar::LastValidCodePoint && QChar::isPrint(code) ? QString::fromUcs4(&code, 1) : entity;
    }
    const std::initializer_list<std::pair<const char*, char16_t>> named = {
        {"amp", u'&'}, {"lt", u'<'}, {"gt", u'>'}, {"quot", u'"'}, {"apos", u'\''}, {"nbsp", u'\u00a0'}};
    for (const auto& [known, character] : named) {
        if (name == QLatin1String(known)) {
            return QChar(character);
        }
    }
    return entity;
}

// Receives md4c's callbacks. The text that they pass points into the masked source, which makes the offsets exact.
class PassageBuilder {
public:
    explicit PassageBuilder(std::string_view source) : source_(source), masked_(maskFalseMarkup(source)) {}

    // Returns the text that md4c should parse.
    std::string_view masked() const { return masked_; }

    std::vector<Passage> take() { return std::move(passages_); }

    void enterBlock(MD_BLOCKTYPE type, const void* detail) {
        switch (type) {
        case MD_BLOCK_UL: enterList(std::nullopt); break;
        case MD_BLOCK_OL: enterList(static_cast<const MD_BLOCK_OL_DETAIL*>(detail)->start); break;
        case MD_BLOCK_LI: enterItem(*static_cast<const MD_BLOCK_LI_DETAIL*>(detail)); break;
        case MD_BLOCK_QUOTE:
            ++next_.quoteDepth;
            beginBlock(Passage::Kind::Text);
            break;
        case MD_BLOCK_H:
            beginBlock(Passage::Kind::Heading);
            next_.headingLevel = static_cast<int>(static_cast<const MD_BLOCK_H_DETAIL*>(detail)->level);
            break;
        case MD_BLOCK_HR:
            beginBlock(Passage::Kind::Rule);
            current();
            break;
        case MD_BLOCK_CODE: enterCode(static_cast<const MD_BLOCK_CODE_DETAIL*>(detail)->lang); break;
        case MD_BLOCK_TABLE: beginBlock(Passage::Kind::Cell); break;
        case MD_BLOCK_TR: next_.column = 0; break;
        case MD_BLOCK_TH:
        case MD_BLOCK_TD:
            bold_ += type == MD_BLOCK_TH ? 1 : 0;
            enterCell(static_cast<const MD_BLOCK_TD_DETAIL*>(detail)->align);
            break;
        case MD_BLOCK_P: beginBlock(Passage::Kind::Text); break;
        default: break;
        }
    }

    void leaveBlock(MD_BLOCKTYPE type) {
        if (type == MD_BLOCK_TH || type == MD_BLOCK_TD) {
            bold_ -= type == MD_BLOCK_TH ? 1 : 0;
            ++next_.column;
            isOpen_ = false;
            return;
        }
        if (type == MD_BLOCK_TR || type == MD_BLOCK_THEAD) {
            return;
        }
        if (type == MD_BLOCK_LI) {
            showPendingMarker();
        } else if (type == MD_BLOCK_UL || type == MD_BLOCK_OL) {
            nextNumbers_.pop_back();
            --next_.listDepth;
        } else if (type == MD_BLOCK_QUOTE) {
            --next_.quoteDepth;
        }
        beginBlock(Passage::Kind::Text);
    }

    // `step` is 1 when the span is entered, and -1 when it is left.
    void crossSpan(MD_SPANTYPE type, const void* detail, int step) {
        if (type == MD_SPAN_STRONG) {
            bold_ += step;
        } else if (type == MD_SPAN_EM) {
            italic_ += step;
        } else if (type == MD_SPAN_DEL) {
            struck_ += step;
        } else if (type == MD_SPAN_CODE) {
            code_ += step;
        } else if (type == MD_SPAN_IMG && step > 0) {
            append("image: ", Passage::noSource, {.address = true});
        } else if (type == MD_SPAN_IMG) {
            const auto* image = static_cast<const MD_SPAN_IMG_DETAIL*>(detail);
            appendAddress(image->src, image->title);
        } else if (type == MD_SPAN_A && step < 0) {
            const auto* link = static_cast<const MD_SPAN_A_DETAIL*>(detail);
            appendAddress(link->href, link->title);
        }
    }

    void addText(MD_TEXTTYPE type, std::string_view bytes) {
        const TextStyle style{.bold = bold_ > 0, .italic = italic_ > 0, .struck = struck_ > 0, .code = code_ > 0};
        if (type == MD_TEXT_BR || type == MD_TEXT_SOFTBR || bytes == "\n") {
            current();  // an empty line of code is a passage too
            isOpen_ = false;
        } else if (type == MD_TEXT_NULLCHAR) {
            append(QChar(QChar::ReplacementCharacter), Passage::noSource, style);
        } else {
            const int offset = offsetOf(bytes);
            const QString text = unmasked(bytes, offset);
            takeItemNumberBefore(offset);
            append(type == MD_TEXT_ENTITY ? decodeEntity(text) : text, offset, style);
        }
    }

private:
    // QString::fromUtf8 drops a byte-order mark at the start, which would shift the offsets after it.
    QString unmasked(std::string_view bytes, int offset) const {
        const std::string_view written = offset == Passage::noSource ? bytes : source_.substr(offset, bytes.size());
        return QString::fromStdString(' ' + std::string(written)).remove(0, 1);
    }

    // md4c gives only a list's first number. The others may skip or repeat, and are shown as they were written.
    void takeItemNumberBefore(int offset) {
        Passage& passage = current();
        if (offset == Passage::noSource || !passage.text.isEmpty() || !passage.marker.endsWith('.')) {
            return;
        }
        constexpr std::string_view digits = "0123456789";
        const std::string_view before = source_.substr(0, offset);
        const std::string_view markup = before.substr(before.rfind('\n') + 1);
        if (const std::size_t last = markup.find_last_of(digits); last != std::string_view::npos) {
            const std::size_t first = markup.find_last_not_of(digits, last) + 1;
            passage.marker = QString::fromStdString(std::string(markup.substr(first, last + 2 - first)));
        }
    }

    void beginBlock(Passage::Kind kind) {
        next_ = {.kind = kind,
                 .opensBlock = true,
                 .listDepth = next_.listDepth,
                 .quoteDepth = next_.quoteDepth,
                 .marker = next_.marker};
        isOpen_ = false;
    }

    // An item with no text of its own still has its bullet.
    void showPendingMarker() {
        if (!next_.marker.isEmpty()) {
            current();
        }
    }

    void enterList(std::optional<unsigned> firstNumber) {
        showPendingMarker();
        nextNumbers_.push_back(firstNumber);
        ++next_.listDepth;
    }

    void enterItem(const MD_BLOCK_LI_DETAIL& item) {
        beginBlock(Passage::Kind::Text);
        std::optional<unsigned>& number = nextNumbers_.back();
        next_.marker = number ? QString::number((*number)++) + '.' : QString("•");
        if (item.is_task != 0) {
            next_.marker = item.task_mark == ' ' ? "☐" : "☑";
        }
    }

    void enterCode(const MD_ATTRIBUTE& language) {
        constexpr qsizetype longest = 40;
        beginBlock(Passage::Kind::Code);
        next_.language =
            unmasked({language.text, language.size}, offsetOf({language.text, language.size})).left(longest);
    }

    void enterCell(MD_ALIGN align) {
        next_.alignment = Qt::AlignLeft;
        if (align == MD_ALIGN_RIGHT || align == MD_ALIGN_CENTER) {
            next_.alignment = align == MD_ALIGN_RIGHT ? Qt::AlignRight : Qt::AlignHCenter;
        }
        current();
    }

    Passage& current() {
        if (!isOpen_) {
            passages_.push_back(next_);
            next_.opensBlock = false;
            next_.marker.clear();
            isOpen_ = true;
        }
        return passages_.back();
    }

    // md4c passes indentation and unescaped addresses from buffers of its own.
    int offsetOf(std::string_view bytes) const {
        const std::less<const char*> before;
        const bool inSource =
            !before(bytes.data(), masked_.data()) && before(bytes.data(), masked_.data() + masked_.size());
        return inSource ? static_cast<int>(bytes.data() - masked_.data()) : Passage::noSource;
    }

    // md4c copies an attribute that contains an ampersand, so it is searched for in the source, after the last text.
    std::pair<QString, int> textAndOffsetOf(const MD_ATTRIBUTE& attribute) const {
        const std::string_view bytes(attribute.text, attribute.size);
        int offset = offsetOf(bytes);
        if (offset == Passage::noSource && !bytes.empty()) {
            const std::size_t found = masked_.find(bytes, lastOffset_);
            offset = found == std::string::npos ? Passage::noSource : static_cast<int>(found);
        }
        return {unmasked(bytes, offset), offset};
    }

    void appendAddress(const MD_ATTRIBUTE& address, const MD_ATTRIBUTE& title) {
        const auto [text, offset] = textAndOffsetOf(address);
        const bool isShownAlready = text.isEmpty() || current().text.endsWith(text);
        if (isShownAlready && title.size == 0) {
            return;
        }
        append(" (", Passage::noSource, {.address = true});
        append(text, offset, {.address = true});
        if (const auto [titleText, titleOffset] = textAndOffsetOf(title); !titleText.isEmpty()) {
            append(" ", Passage::noSource, {.address = true});
            append(titleText, titleOffset, {.address = true});
        }
        append(")", Passage::noSource, {.address = true});
    }

    void append(const QString& text, int offset, const TextStyle& style) {
        Passage& passage = current();
        if (passage.runs.empty() || passage.runs.back().style != style) {
            passage.runs.push_back({.start = static_cast<int>(passage.text.size()), .style = style});
        }
        passage.runs.back().length += static_cast<int>(text.size());
        passage.text += text;
        if (offset == Passage::noSource) {
            passage.sources.resize(passage.text.size(), Passage::noSource);
            return;
        }
        lastOffset_ = offset;
        // Characters that came without an offset, such as indentation, are mapped to the bytes just before this text.
        int earlier = offset;
        for (auto source = passage.sources.rbegin();
             source != passage.sources.rend() && *source == Passage::noSource && earlier > 0; ++source) {
            *source = --earlier;
        }
        for (const QChar unit : text) {
            passage.sources.push_back(offset);
            offset += utf8Length(unit);
        }
    }

    std::string_view source_;
    std::string masked_;
    int lastOffset_ = 0;  // of the text that was last appended
    std::vector<Passage> passages_;
    Passage next_;                                      // the initial state of the next passage
    bool isOpen_ = false;                               // whether new text extends the last passage
    std::vector<std::optional<unsigned>> nextNumbers_;  // one per open list; empty for a bulleted list
    int bold_ = 0;
    int italic_ = 0;
    int struck_ = 0;
    int code_ = 0;
};

PassageBuilder& builderOf(void* userData) {
    return *static_cast<PassageBuilder*>(userData);
}

}  // namespace

std::vector<Passage> parseMarkdown(std::string_view source) {
    MD_PARSER parser{};
    parser.flags = MD_FLAG_NOHTML | MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_TASKLISTS;
    parser.enter_block = [](MD_BLOCKTYPE type, void* detail, void* userData) {
        builderOf(userData).enterBlock(type, detail);
        return 0;
    };
    parser.leave_block = [](MD_BLOCKTYPE type, void* /*detail*/, void* userData) {
        builderOf(userData).leaveBlock(type);
        return 0;
    };
    parser.enter_span = [](MD_SPANTYPE type, void* detail, void* userData) {
        builderOf(userData).crossSpan(type, detail, 1);
        return 0;
    };
    parser.leave_span = [](MD_SPANTYPE type, void* detail, void* userData) {
        builderOf(userData).crossSpan(type, detail, -1);
        return 0;
    };
    parser.text = [](MD_TEXTTYPE type, const MD_CHAR* text, MD_SIZE size, void* userData) {
        builderOf(userData).addText(type, {text, size});
        return 0;
    };

    PassageBuilder builder(source);
    const std::string_view masked = builder.masked();
    if (md_parse(masked.data(), static_cast<MD_SIZE>(masked.size()), &parser, &builder) != 0) {
        return literalPassages(QString::fromStdString(std::string(source)));
    }
    return builder.take();
}

std::vector<Passage> literalPassages(const QString& text, Passage::Kind kind) {
    std::vector<Passage> passages;
    for (const QString& line : text.split('\n')) {
        passages.push_back({.kind = kind,
                            .opensBlock = passages.empty(),
                            .text = line,
                            .sources = std::vector<int>(line.size(), Passage::noSource)});
    }
    return passages;
}

int utf8Length(QChar unit) {
    if (unit.isSurrogate()) {
        return unit.isLowSurrogate() ? 4 : 0;
    }
    return unit.unicode() < 0x80 ? 1 : unit.unicode() < 0x800 ? 2 : 3;
}

}  // namespace kvscope
