// Formats numbers, model names, tokens and tooltips for the window.
#pragma once

#include "error.h"
#include "protocol/answer.h"
#include "units.h"

#include <QLocale>
#include <QString>

namespace kvscope {

// The name of something that a view draws, and what its tooltip says of it.
struct Term {
    const char* name;
    const char* meaning;
};

// "4,096"
inline QString countText(qint64 count) {
    return QLocale(QLocale::English).toString(count);
}

// "1 token", "4,096 tokens"
inline QString countText(qint64 count, const QString& noun) {
    return countText(count) + ' ' + noun + (count == 1 ? "" : "s");
}

inline QString bytesText(std::uint64_t bytes) {
    return QString::fromStdString(formatBytes(bytes));
}

// Cuts text short, since text from a file may be of any length.
inline QString shortened(const std::string& text, qsizetype longest) {
    const QString whole = QString::fromStdString(text);
    return whole.size() <= longest ? whole : whole.left(longest) + "…";
}

// Adds zero-width spaces so that a label can wrap inside a long name or path, which would otherwise be cut off.
inline QString breakable(const QString& text) {
    constexpr int longestRun = 24;
    QString result;
    int run = 0;
    for (const QChar unit : text) {
        run = unit.isSpace() || unit == '/' || unit == '-' ? 0 : run + 1;
        if ((run > longestRun || (run > longestRun / 2 && result.endsWith('_'))) && !unit.isLowSurrogate() &&
            !unit.isMark()) {
            result += u'\u200b';
            run = 1;
        }
        result += unit;
    }
    return result;
}

inline QString messageOf(const Failure& failure) {
    return QString::fromStdString(failure.message);
}

// The model's name without its owner.
inline QString shortModelName(const std::string& name) {
    return shortened(name, 300).section('/', -1);
}

// "owner/model + owner/adapter"
inline QString titleOf(const ModelSummary& model) {
    return QString::fromStdString(model.adapterName.empty() ? model.name : model.name + " + " + model.adapterName);
}

// Joins the non-empty parts with " · ".
inline QString dotted(QStringList parts) {
    parts.removeAll(QString());
    return parts.join(" · ");
}

// "llama · 30 layers · 256.6 MiB of weights · BF16"
inline QString factsOf(const ModelSummary& model) {
    if (!model.remoteAddress.empty()) {
        return dotted({QString::fromStdString(model.deviceDetail), QString::fromStdString(model.remoteAddress)});
    }
    return dotted({QString::fromStdString(model.family), countText(std::ssize(model.layers), "layer"),
                   bytesText(model.weightBytes) + " of weights", QString::fromStdString(model.weightTypes)});
}

// "Answer 1" for sequence 0
inline QString candidateName(int sequence) {
    return QString("Answer %1").arg(sequence + 1);
}

inline QString constraintName(Constraint::Kind kind) {
    return kind == Constraint::Kind::JsonSchema ? "JSON Schema" : "Regex";
}

// "41.2 tok/s"
inline QString speedText(double tokensPerSecond) {
    return QLocale(QLocale::English).toString(tokensPerSecond, 'f', tokensPerSecond < 100 ? 1 : 0) + " tok/s";
}

// A token's label with its whitespace and invisible characters made visible.
inline QString visibleToken(const std::string& label) {
    QString shown;
    for (const QChar unit : QString::fromStdString(label)) {
        if (unit == ' ') {
            shown += u'␣';
        } else if (unit == '\n') {
            shown += u'↵';
        } else if (unit == '\t') {
            shown += u'⇥';
        } else if (!unit.isSurrogate() && (unit.isSpace() || !unit.isPrint())) {
            shown += QString("\\u%1").arg(uint{unit.unicode()}, 4, 16, QChar('0'));
        } else {
            shown += unit;
        }
    }
    return shown;
}

// Qt guesses whether a tooltip is HTML. This one always is, and shows exactly `text`.
inline QString plainToolTip(const QString& text) {
    return "<qt><p style=\"white-space: pre-wrap\">" + text.toHtmlEscaped() + "</p></qt>";
}

}  // namespace kvscope
