// A legend's sample, which is painted by the code that paints the real thing.
#pragma once

#include <QPainter>
#include <QWidget>

#include <functional>

namespace kvscope {

class Swatch : public QWidget {
public:
    using Paint = std::function<void(QPainter&, const QRect&)>;

    Swatch(QSize size, Paint paint) : paint_(std::move(paint)) { setFixedSize(size); }

protected:
    void paintEvent(QPaintEvent* /*event*/) override {
        QPainter painter(this);
        paint_(painter, rect());
    }

private:
    Paint paint_;
};

}  // namespace kvscope
