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
    // The chat itself adds passages of the last three kinds. They never come from Markdown.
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
    QString language;  // a code block's language, as its fence names it
    bool inThought = false;

    QString text;
    std::vector<StyledRun> runs;
    std::vector<int> sources;  // for each UTF-16 unit of `text`, its offset in the source's bytes

    bool isOurOwn() const { return kind == Kind::Notice || kind == Kind::Fault || kind == Kind::Fold; }
    bool operator==(const Passage&) const = default;
};

// `source` must be valid UTF-8. A single line break is kept as a line break, as people expect in a chat.
std::vector<Passage> parseMarkdown(std::string_view source);

// Returns one passage per line of `text`, without interpreting any markup.
std::vector<Passage> literalPassages(const QString& text, Passage::Kind kind = Passage::Kind::Text);

// Returns a unit's length in UTF-8. A surrogate pair counts in its second half, so both halves get the same offset.
int utf8Length(QChar unit);

}  // namespace kvscope
