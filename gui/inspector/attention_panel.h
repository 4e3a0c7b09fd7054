// The attention inspector: a choice of layer and head, their heat map, and the most attended tokens. While the panel is
// visible, the chat highlights its text with the chosen weights.
#pragma once

#include "inspector/attention_map.h"

class QComboBox;
class QLabel;

namespace kvscope {

class Highlights;
class Inspection;
class ModelState;
class Selection;

class AttentionPanel : public QWidget {
public:
    AttentionPanel(const ModelState& model, const Selection& selection, Inspection& inspection, Highlights& highlights);

protected:
    void showEvent(QShowEvent* event) override;
    void hideEvent(QHideEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    // Each of these is empty while the mean of all layers or heads is chosen.
    std::optional<int> chosenLayer() const;
    std::optional<int> chosenHead() const;

    void listLayers();
    void askForAttention();
    std::vector<HeatRow> foundRows() const;
    void refresh();
    void listMostAttended();
    void followPointer();
    void chooseRow(int row);

    const ModelState& model_;
    const Selection& selection_;
    Inspection& inspection_;
    Highlights& highlights_;
    QComboBox* layers_;
    QComboBox* heads_;
    AttentionMap* map_;
    QLabel* mostAttended_;
    QLabel* unlisted_;     // says which layers have no attention
    QStringList leaders_;  // the most attended tokens, with their weights
    QString sinkText_;     // the sink's share in the same row, if it has one
};

}  // namespace kvscope
