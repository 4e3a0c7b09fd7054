// The exact tokens that the model saw and wrote for the inspected answer, as a grid with their positions and ids.
#pragma once

#include "chat/answer_context.h"
#include "widgets/text_cache.h"

#include <QAbstractScrollArea>

namespace kvscope {

class ChatOverlay;
class Selection;

class RawView : public QAbstractScrollArea {
    Q_OBJECT

public:
    enum class TokenKind { Special, Template, Message, Generated };

    RawView(Selection& selection, const ChatOverlay& overlay);

    int tokenCount() const;
    TokenKind kindAt(int position) const;
    QString describe(int position) const;
    QRect cellRect(int position) const;  // in viewport coordinates

protected:
    bool viewportEvent(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void showEvent(QShowEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    std::optional<AnswerContext> context() const;
    std::optional<int> selectedPosition() const;
    std::optional<int> positionAt(QPoint point) const;
    std::optional<float> probabilityAt(const AnswerContext& context, int position) const;
    void refresh();
    void revealSelection();
    void paintCell(QPainter& painter, const AnswerContext& context, int position, bool isSelected);
    void paintKey(QPainter& painter);

    Selection& selection_;
    const ChatOverlay& overlay_;
    TextCache labels_;
    TextCache numbers_;
    QHash<QString, QString> fittedLabels_;
    QSize cellSize_{1, 1};
    int columns_ = 1;
    int keyHeight_ = 0;
};

}  // namespace kvscope
