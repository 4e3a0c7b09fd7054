#include "inspector/layers_panel.h"

#include "common/wording.h"
#include "inspector/layers_model.h"
#include "state/inspection.h"
#include "widgets/widgets.h"

#include <QHeaderView>
#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QScrollBar>
#include <QTableView>

#include <utility>

namespace kvscope {
namespace {

class LayersDelegate : public QAbstractItemDelegate {
public:
    using QAbstractItemDelegate::QAbstractItemDelegate;

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        return option.fontMetrics.size(Qt::TextSingleLine, index.data().toString());
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const bool agrees = index.data(LayersModel::AgreesRole).toBool();
        const bool isBad = index.data(LayersModel::IsBadRole).toBool();
        const int column = index.column();
        const QRect area = option.rect.adjusted(4, 0, -4, 0);
        auto alignment = Qt::Alignment::fromInt(index.data(Qt::TextAlignmentRole).toInt());
        painter->save();
        if (agrees || isBad) {
            painter->fillRect(option.rect, blend(isBad ? theme().danger : theme().generated, theme().window, 0.18F));
        }
        if (column == LayersModel::Layer && (agrees || isBad)) {
            glyphIcon(isBad ? Glyph::Warning : Glyph::Check)
                .paint(painter, QRect(area.left(), area.center().y() - 6, 14, 14));
        }
        if (option.state.testFlag(QStyle::State_HasFocus)) {
            painter->setPen(theme().accent);
            painter->drawRect(option.rect.adjusted(0, 0, -1, -1));
        }
        if (const QVariant share = index.data(LayersModel::ShareRole); share.isValid()) {
            const int width = area.width() - option.fontMetrics.horizontalAdvance("<0.01%") - 6;
            paintShareBar(*painter, QRectF(area.left(), area.center().y() - 3, width, 8), share.toDouble(),
                          agrees ? theme().generated : blend(theme().muted, theme().raised, 0.75F));
            alignment = Qt::AlignRight | Qt::AlignVCenter;
        }
        painter->setFont(column == LayersModel::Likeliest ? codeFont(scaledFont(option.font, 1.05)) : option.font);
        painter->setPen(column == LayersModel::Layer ? theme().muted : theme().text);
        painter->drawText(area, static_cast<int>(alignment),
                          painter->fontMetrics().elidedText(index.data().toString(), Qt::ElideRight, area.width()));
        painter->restore();
    }
};

QString formingText(const Prediction& last, std::optional<int> formingLayer) {
    if (!last.actual) {
        return {};
    }
    const QString token = visibleToken(last.actual->label);
    return formingLayer ? QString("“%1” is the likeliest from layer %2 on").arg(token, countText(*formingLayer))
                        : QString("“%1” ends at rank %2").arg(token, countText(last.rank));
}

}  // namespace

LayersPanel::LayersPanel(Inspection& inspection)
    : inspection_(inspection), model_(new LayersModel(this)),
      placeholder_(makeWrappingLabel({}, "muted", "layersPlaceholder")), content_(new QWidget),
      forming_(makeWrappingLabel({}, "", "formingLayer")), check_(makeButton("checkCache", "Check the cache")),
      verdict_(makeWrappingLabel({}, "", "cacheVerdict")), table_(makePlainTable()) {
    placeholder_->setAlignment(Qt::AlignCenter);
    placeholder_->setContentsMargins(32, 0, 32, 16);
    forming_->setContentsMargins(4, 0, 0, 0);
    verdict_->setContentsMargins(4, 0, 4, 0);
    check_->setToolTip(plainToolTip("Compute this token again from the start, with no cache, and compare each layer. "
                                    "It takes as long as reading the whole chat."));
    setUpTable();

    auto* heading = makeRow(nullptr, {}, {{forming_, 1}, check_});
    makeColumn(content_, {.margins = {}, .spacing = 2}, {heading, verdict_, {table_, 1}});
    makeColumn(this, {.margins = {8, 0, 8, 4}}, {placeholder_, content_});

    connect(check_, &QPushButton::clicked, &inspection, &Inspection::checkCache);
    connect(&inspection, &Inspection::changed, this, &LayersPanel::refresh);
    inspection.want(this, {.lens = true});
    refresh();
}

void LayersPanel::setUpTable() {
    table_->setObjectName("layersTable");
    table_->setAccessibleName("Each layer’s prediction");
    table_->setModel(model_);
    table_->setItemDelegate(new LayersDelegate(this));

    // The prediction emerges in the last layers, so they stay in view until the user scrolls away.
    QScrollBar* bar = table_->verticalScrollBar();
    connect(bar, &QScrollBar::rangeChanged, this, [bar, lastEnd = 0](int /*start*/, int end) mutable {
        if (bar->value() == std::exchange(lastEnd, end)) {
            bar->setValue(end);
        }
    });

    table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 1);

    QHeaderView* columns = table_->horizontalHeader();
    const int digit = fontMetrics().horizontalAdvance('0');
    columns->resizeSection(LayersModel::Layer, 3 * digit + 26);
    columns->resizeSection(LayersModel::Likeliest, 13 * digit);
    columns->resizeSection(LayersModel::Rank, 8 * digit);
    columns->resizeSection(LayersModel::Residual, 9 * digit);
    columns->resizeSection(LayersModel::Difference, 8 * digit);
    columns->setSectionResizeMode(LayersModel::Probability, QHeaderView::Stretch);
}

void LayersPanel::refresh() {
    const Findings& findings = inspection_.findings();
    const bool isComputing = inspection_.state() == Inspection::State::Computing;
    refreshVerdict();
    // The previous token's rows stay until the new ones arrive, so that stepping through tokens does not flicker.
    if (findings.lens.empty() && isComputing && model_->rowCount() > 0) {
        forming_->setText(inspection_.reason());
        return;
    }
    model_->setFindings(findings);
    placeholder_->setText(inspection_.reason());
    (findings.lens.empty() ? content_ : placeholder_)->hide();
    (findings.lens.empty() ? placeholder_ : content_)->show();
    if (findings.lens.empty()) {
        return;
    }
    forming_->setText(formingText(findings.lens.back().prediction, model_->formingLayer()));
    if (findings.cacheCheck && findings.cacheCheck->firstBadLayer) {
        table_->scrollTo(model_->index(*findings.cacheCheck->firstBadLayer, 0), QAbstractItemView::PositionAtCenter);
    }
}

void LayersPanel::refreshVerdict() {
    const std::optional<CacheCheck>& check = inspection_.findings().cacheCheck;
    const QString& failure =
        inspection_.state() == Inspection::State::Unavailable ? inspection_.reason() : inspection_.checkFailure();
    if (check) {
        showText(verdict_, QString::fromStdString(verdictOf(*check)));
    } else if (inspection_.isCheckingCache()) {
        showText(verdict_, "Recomputing this token with no cache…");
    } else {
        showText(verdict_, failure);
    }
    setLook(verdict_, (check ? check->firstBadLayer.has_value() : !failure.isEmpty()) ? "failed" : "muted");
    table_->setColumnHidden(LayersModel::Difference, !check || check->layers.empty());
}

}  // namespace kvscope
