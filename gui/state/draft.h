// What the user has typed in the open conversation and has not sent. It knows nothing of widgets.
#pragma once

#include <QObject>

#include <utility>

namespace kvscope {

class Draft : public QObject {
    Q_OBJECT

public:
    // The text of the message box.
    const QString& message() const { return message_; }
    void setMessage(const QString& text) { set(message_, text); }

    // The text of a message's editor, or nothing while that is closed or unchanged.
    void setEdit(const QString& text) { set(edit_, text); }

    // Both together, as they are saved. An edit thus comes back in the message box. Blank space alone is no draft.
    QString unsentText() const {
        const QString text = edit_.isEmpty() || message_.isEmpty() ? edit_ + message_ : edit_ + '\n' + message_;
        return text.trimmed().isEmpty() ? QString() : text;
    }

    // Another conversation has been opened, and this is its draft.
    void replace(const QString& message) {
        message_ = message;
        edit_.clear();
        Q_EMIT replaced();
    }

Q_SIGNALS:
    void typed();
    void replaced();

private:
    void set(QString& part, const QString& text) {
        if (std::exchange(part, text) != text) {
            Q_EMIT typed();
        }
    }

    QString message_;
    QString edit_;
};

}  // namespace kvscope
