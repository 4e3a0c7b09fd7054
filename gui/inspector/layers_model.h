// The logit lens and the KV cache check, as a table with a row for each layer.
#pragma once

#include "inspector/logits_model.h"
#include "protocol/findings.h"

namespace kvscope {

class LayersModel : public HeadedTable {
public:
    enum Column { Layer, Likeliest, Probability, Rank, Residual, Difference };
    enum Role {
        ShareRole = Qt::UserRole,  // the length of a cell's bar, from 0 to 1; null where it has none
        AgreesRole,                // whether the layer's most likely token is the selected one
        IsBadRole,                 // whether this is the first layer in which the cache differs
    };

    explicit LayersModel(QObject* parent = nullptr);

    void setFindings(const Findings& findings);

    // Returns the layer from which the selected token stays the most likely one, if it is so in the last layer.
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
