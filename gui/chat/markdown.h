// Turns Markdown into styled lines of text in which every character remembers the byte that it came from.
// Nothing here can refer to an image, a file or a link: addresses and HTML become text like any other.
#pragma once

#include <QString>

#include <string_view>
#include <vector>

namespace kvscope {

struct TextStyle {
    bool bold = false;
    bool italic = false;
    bool struck = false;
    bool code = false;
    bool address = false;

    bool operator==(const TextStyle&) const = default;
};

struct StyledRun {
    int start = 0;
    int length = 0;
    TextStyle style;

    bool operator==(const StyledRun&) const = default;
};

// Text up to a line break, or one cell of a table. It may wrap when it is drawn.
struct Passage {
    // The last three kinds are the chat's own, and never come from Markdown.
    enum class Kind { Text, Heading, Code, Cell, Rule, Notice, Fault, Fold };
    static constexpr int noSource = -1;

    Kind kind = Kind::Text;
    bool opensBlock = false;  // the first passage of a paragraph, list item, code block or table
    int listDepth = 0;
    int quoteDepth = 0;
    int headingLevel = 0;
    int column = 0;
    Qt::Alignment alignment = Qt::AlignLeft;
    QString marker;    // "•" or "3." on the first passage of a list item
    QString language;  // of a code block, as its fence names it
    bool inThought = false;

    QString text;
    std::vector<StyledRun> runs;
    std::vector<int> sources;  // for each UTF-16 unit of `text`, its offset in the source's bytes

    bool isOurOwn() const { return kind == Kind::Notice || kind == Kind::Fault || kind == Kind::Fold; }
    bool operator==(const Passage&) const = default;
};

// `source` is valid UTF-8. A single line break stays one, as people expect in a chat.
std::vector<Passage> parseMarkdown(std::string_view source);

// One passage a line, with no markup read.
std::vector<Passage> literalPassages(const QString& text, Passage::Kind kind = Passage::Kind::Text);

// A surrogate pair counts in its second half, so that both halves get the offset of its first byte.
int utf8Length(QChar unit);

}  // namespace kvscope
