// The logit lens and the check of the cache, as a table with a row for each layer.
#pragma once

#include "inspector/logits_model.h"
#include "protocol/findings.h"

namespace kvscope {

class LayersModel : public HeadedTable {
public:
    enum Column { Layer, Likeliest, Probability, Rank, Residual, Difference };
    enum Role {
        ShareRole = Qt::UserRole,  // the length of a cell's bar, from 0 to 1; null where it has none
        AgreesRole,                // the layer's likeliest token is the selected one
        IsBadRole,                 // it is the first in which the cache differs
    };

    explicit LayersModel(QObject* parent = nullptr);

    void setFindings(const Findings& findings);

    // The layer from which on the selected token stays the likeliest, if it ends up so.
    std::optional<int> formingLayer() const;

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;

private:
    QString textOf(int layer, int column) const;
    QString toolTipOf(int layer, int column) const;
    const LayerDifference* differenceAt(int layer) const;

    std::vector<LensLayer> lens_;
    std::optional<CacheCheck> check_;
};

}  // namespace kvscope
