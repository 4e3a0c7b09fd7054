// A wrapping label for messages that put code between backticks. It shows that code in the code font.
#pragma once

#include <QTextEdit>

namespace kvscope {

// QLabel can mix fonts only by reading its text as markup. This never does, so the text may come from any file. It
// also wraps inside a long name without adding characters, so copied code can be pasted into a script.
class CodeLabel : public QTextEdit {
public:
    CodeLabel(const char* look, const char* name);

    // The label is hidden while its message is empty.
    void setMessage(const QString& message);

    int heightForWidth(int width) const override;
    QSize sizeHint() const override;
    QSize minimumSizeHint() const override;

protected:
    void changeEvent(QEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;

private:
    void fill();

    QString message_;
};

}  // namespace kvscope
