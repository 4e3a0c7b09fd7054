#include "inspector/logits_model.h"

#include "common/wording.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvscope {
namespace {

struct CutWords {
    const char* name;
    const char* reason;
};

CutWords wordsFor(const ScoredToken& token) {
    switch (token.verdict ? token.verdict->cutBy : CutBy::Nothing) {
    case CutBy::Mask:
        return token.blocked ? CutWords{"constraint", "The constraint blocked it."}
                             : CutWords{"no token", "The tokenizer has no token with this id, so it is never drawn."};
    case CutBy::Greedy: return {"greedy", "At temperature 0, only the highest score is taken."};
    case CutBy::TopK: return {"top-k", "Top-k cut it: k tokens scored higher."};
    case CutBy::TopP: return {"top-p", "Top-p cut it: likelier tokens already made up that share."};
    case CutBy::MinP: return {"min-p", "Min-p cut it: it is too unlikely beside the likeliest."};
    default: return {"", token.blocked ? "The constraint blocked it." : ""};
    }
}

bool isCutToken(const ScoredToken& token) {
    return token.blocked || (token.verdict && token.verdict->cutBy != CutBy::Nothing);
}

bool isPenalised(const ScoredToken& token) {
    return token.verdict && token.verdict->penalty != 0;
}

QString logitText(const ScoredToken& token) {
    if (std::isnan(token.logit)) {
        return {};
    }
    const QString logit = QString::number(token.logit, 'f', 2);
    return isPenalised(token) ? logit + " → " + QString::number(token.logit - token.verdict->penalty, 'f', 2) : logit;
}

constexpr auto logitsHeadings = std::to_array<ColumnHeading>({
    {"#", "Rank, likeliest first. The chosen token has a tick, and a blocked one a barred circle."},
    {"Token", "␣ is a space, ↵ a new line and ⇥ a tab. Click one to go on from it in a new branch.", Qt::AlignLeft},
    {"Probability", "The model’s own softmax, before any sampler or constraint.", Qt::AlignLeft},
    {"Ours", "The token’s probability in a right run of the same text on KVScope’s engine.", Qt::AlignLeft},
    {"Sampled", "Its chance of being drawn after the constraint, penalties, bias, temperature, top-k, top-p and "
                "min-p; or the first of them that cut it."},
    {"Logit", "The model’s raw score, and after an arrow what the penalties and the bias made of it."},
    {"Id", "The token’s number in the vocabulary."},
});

}  // namespace

QString probabilityText(float probability) {
    if (std::isnan(probability)) {
        return {};
    }
    const double percent = 100.0 * probability;
    return (percent < 0.01 ? "<0.01" : QString::number(percent, 'f', percent < 1 ? 2 : percent < 99.95 ? 1 : 0)) + '%';
}

QString blockingOf(const GeneratedToken& token) {
    if (!token.blockedProbability) {
        return {};
    }
    const float removed = *token.blockedProbability;
    const auto blocked = std::ranges::count_if(token.top, &ScoredToken::blocked);
    // Some probability always remains, so the share is never rounded to 100%.
    return QString("The constraint removed %1 of the probability, blocking %2 of the top %3")
        .arg(removed > 0.999F ? ">99.9%" : probabilityText(removed), blocked == 0 ? "none" : countText(blocked),
             countText(std::ssize(token.top)));
}

LogitsModel::LogitsModel(QObject* parent) : HeadedTable(logitsHeadings, parent) {}

std::vector<LogitsModel::Row> LogitsModel::rowsOf(const GeneratedToken& token, std::optional<int> rank) {
    std::vector<Row> rows;
    for (const ScoredToken& scored : token.top) {
        // A remote engine may tell no ids.
        const ScoredToken& chosen = token.chosen;
        const bool isChosen = scored.id == chosen.id && (chosen.id != noValue || scored.label == chosen.label);
        rows.push_back({.token = scored, .rank = QString::number(rows.size() + 1), .isChosen = isChosen});
    }
    if (std::ranges::none_of(rows, &Row::isChosen)) {
        rows.push_back({.token = token.chosen,
                        .rank = rank           ? QString::number(*rank)
                                : rows.empty() ? QString()
                                               : QString(">%1").arg(rows.size()),
                        .isChosen = true});
    }
    return rows;
}

void LogitsModel::setToken(const GeneratedToken* token, std::optional<int> rank) {
    isForced_ = token != nullptr && token->isForced;
    replaceRows(rows_, token != nullptr ? rowsOf(*token, rank) : std::vector<Row>());
}

void LogitsModel::setScriptToken(const GeneratedToken& token, std::optional<int> rank,
                                 const std::map<TokenId, float>& ours) {
    std::vector<Row> rows = rowsOf(token, rank);
    std::erase_if(rows, [](const Row& row) { return row.token.id == noValue; });
    for (Row& row : rows) {
        row.ours = ours.contains(row.token.id) ? ours.at(row.token.id) : row.ours;
    }
    isForced_ = false;
    replaceRows(rows_, std::move(rows));
}

bool LogitsModel::hasPenalties() const {
    return std::ranges::any_of(rows_, isPenalised, &Row::token);
}

int LogitsModel::chosenRow() const {
    const auto found = std::find_if(rows_.begin(), rows_.end(), [](const Row& row) { return row.isChosen; });
    return found == rows_.end() ? -1 : static_cast<int>(found - rows_.begin());
}

int LogitsModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(rows_.size());
}

QString LogitsModel::textOf(const Row& row, int column) {
    switch (column) {
    case Rank: return row.rank;
    case Token: return visibleToken(row.token.label);
    case Probability: return probabilityText(row.token.probability);
    case Ours: return probabilityText(row.ours);
    case Sampled:
        return !row.token.verdict      ? QString()
               : isCutToken(row.token) ? QString(wordsFor(row.token).name)
                                       : probabilityText(row.token.verdict->chance);
    case Logit: return logitText(row.token);
    default: return row.token.id != noValue ? QString::number(row.token.id) : QString();
    }
}

QString LogitsModel::toolTipOf(const Row& row) const {
    const ScoredToken& token = row.token;
    QStringList lines{visibleToken(token.label) + (token.id != noValue ? QString(" (id %1)").arg(token.id) : ""),
                      std::isnan(token.probability)
                          ? "Its probability was not recorded."
                          : QString("The model gave it a probability of %1.").arg(token.probability)};
    if (!std::isnan(row.ours)) {
        lines << QString("KVScope’s engine gives it %1.").arg(row.ours);
    }
    if (isPenalised(token)) {
        lines << "A penalty or a bias changed its logit: " + logitText(token) + '.';
    }
    if (isCutToken(token)) {
        lines << wordsFor(token).reason;
    } else if (token.verdict) {
        lines << QString("After the samplers it had %1.").arg(token.verdict->chance);
    }
    if (row.isChosen) {
        lines << (isForced_ ? "You chose it, in place of the one that was drawn." : "It is the one in the text.");
    }
    return plainToolTip(lines.join('\n'));
}

QVariant LogitsModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const Row& row = rows_[index.row()];
    switch (role) {
    case Qt::DisplayRole: return textOf(row, index.column());
    case Qt::TextAlignmentRole: return headerData(index.column(), Qt::Horizontal, role);
    case Qt::ToolTipRole: return toolTipOf(row);
    case ShareRole: return index.column() == Ours ? row.ours : row.token.probability;
    case ChosenRole: return row.isChosen;
    case BlockedRole: return row.token.blocked;
    case CutRole: return isCutToken(row.token);
    default: return {};
    }
}

int HeadedTable::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(headings_.size());
}

QVariant HeadedTable::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || section < 0 || section >= std::ssize(headings_)) {
        return {};
    }
    switch (role) {
    case Qt::DisplayRole: return QString(headings_[section].name);
    case Qt::ToolTipRole: return plainToolTip(headings_[section].meaning);
    case Qt::TextAlignmentRole: return static_cast<int>(Qt::AlignVCenter | headings_[section].side);
    default: return {};
    }
}

}  // namespace kvscope
