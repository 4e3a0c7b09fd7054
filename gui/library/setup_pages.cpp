#include "library/setup_pages.h"

#include "common/wording.h"
#include "error.h"
#include "files.h"
#include "hub/access_token.h"
#include "library/library_state.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

QBoxLayout* beginPage(QWidget* page, const QString& title, const QString& introduction) {
    QLabel* heading = makeLabel(title, "heading");
    heading->setFont(scaledFont(page->font(), 1.2));
    page->setObjectName("setupPage");
    return makeColumn(page, {.margins = {20, 16, 20, 16}, .spacing = 10},
                      {heading, makeWrappingLabel(introduction, "muted")});
}

class FoldersPage : public QFrame {
public:
    explicit FoldersPage(Library& library) : library_(library) {
        QBoxLayout* column = beginPage(this, "Folders",
                                       "The library lists the models in these folders and below them. Removing a "
                                       "folder from the list leaves its files as they are.");
        list_->setObjectName("folderList");
        QPushButton* add = makeButton("addFolder", "Add a folder…", "primary");
        column->addWidget(list_, 1);
        column->addWidget(add, 0, Qt::AlignRight);
        connect(add, &QPushButton::clicked, this, [this] {
            askForFolder(window(), "Add a folder of models", [this](const QString& path) { library_.addFolder(path); });
        });
        connect(&library, &Library::changed, this, &FoldersPage::refresh);
    }

private:
    void refresh() {
        const auto isSame = [](const LibraryFolder& one, const LibraryFolder& other) { return one.path == other.path; };
        if (std::ranges::equal(shown_, library_.folders(), isSame)) {
            return;
        }
        shown_ = library_.folders();
        auto* cards = new QFrame;
        cards->setObjectName("folderCards");
        auto* column = makeColumn(cards, {.margins = {}});
        for (const LibraryFolder& folder : shown_) {
            column->addWidget(makeCard(folder));
        }
        column->addStretch(1);
        list_->setWidget(cards);
    }

    QWidget* makeCard(const LibraryFolder& folder) {
        const QString path = QString::fromStdString(toUtf8(folder.path));
        auto* card = new QFrame;
        card->setProperty("look", "strip");
        auto* grid = new QGridLayout(card);
        grid->setContentsMargins(12, 9, 10, 9);
        grid->setVerticalSpacing(3);
        grid->addWidget(makeLabel(nameOf(folder.origin), "heading"), 0, 0);
        grid->addWidget(makeWrappingLabel(breakable(path), "muted"), 1, 0);
        grid->setColumnStretch(0, 1);
        if (folder.origin == ModelOrigin::AddedFolder) {
            QPushButton* remove = makeButton("removeFolder", "Remove");
            remove->setAutoDefault(false);
            // Queued, since the removal deletes this button.
            connect(
                remove, &QPushButton::clicked, this, [this, path] { library_.removeFolder(path); },
                Qt::QueuedConnection);
            grid->addWidget(remove, 0, 1, 2, 1);
        }
        return card;
    }

    Library& library_;
    QScrollArea* list_ = makeScrollArea(new QWidget);
    std::vector<LibraryFolder> shown_;
};

class TokenPage : public QFrame {
public:
    explicit TokenPage(std::function<void()> onSaved) : onSaved_(std::move(onSaved)) {
        QBoxLayout* column = beginPage(
            this, "Access token",
            "Gated and private models need a Hugging Face token. Accept the model’s terms on its page, make a read "
            "token at huggingface.co/settings/tokens, and paste it here.\n\nIt is saved where Hugging Face’s "
            "own tools keep it, is sent only to the hub, and is not shown again.");
        field_->setEchoMode(QLineEdit::Password);
        state_->setObjectName("tokenState");
        save_->setEnabled(false);
        remove_->setEnabled(false);
        setFocusProxy(field_);

        field_->setFixedWidth(fontMetrics().horizontalAdvance("m") * 32);
        column->addLayout(makeRow(nullptr, {}, {field_, save_, remove_, spareRoom}));
        column->addWidget(state_);
        column->addWidget(failure_);
        column->addStretch(1);

        connect(field_, &QLineEdit::textChanged, this,
                [this](const QString& text) { save_->setEnabled(!text.trimmed().isEmpty()); });
        connect(field_, &QLineEdit::returnPressed, save_, &QPushButton::click);
        connect(save_, &QPushButton::clicked, this, [this] {
            change([token = field_->text().trimmed().toStdString()] { saveAccessToken(token); }, onSaved_);
            field_->setText({});  // which, unlike `clear`, cannot be undone
        });
        connect(remove_, &QPushButton::clicked, this, [this] { change(removeAccessToken); });
        connect(&job_, &BackgroundJob::failed, this,
                [this](const Failure& failure) { failure_->setMessage(messageOf(failure)); });
    }

protected:
    void showEvent(QShowEvent* /*event*/) override {
        if (!job_.isRunning()) {
            change([] {});
        }
    }

private:
    struct TokenState {
        QString text;
        bool isSaved = false;
        QString failure;  // why the token could not be read
    };

    static TokenState readState() {
        try {
            const AccessToken token = readAccessToken();
            if (token.fromEnvironment) {
                return {"HF_TOKEN is set, and is used in place of any saved token."};
            }
            return token.value.empty() ? TokenState{"No token is saved."}
                                       : TokenState{"A token is saved. A new one replaces it.", true};
        } catch (const Error& error) {
            return {.failure = error.what()};
        }
    }

    void change(const std::function<void()>& action, const std::function<void()>& then = {}) {
        failure_->setMessage({});
        job_.start(
            [action](const std::stop_token&) {
                action();
                return readState();
            },
            [this, then](const TokenState& state) {
                state_->setText(state.text);
                failure_->setMessage(state.failure);
                remove_->setEnabled(state.isSaved || !state.failure.isEmpty());
                if (then && state.isSaved) {
                    then();
                }
            });
    }

    std::function<void()> onSaved_;
    QLineEdit* field_ = makeLineEdit("accessToken", "Access token", "hf_…");
    QPushButton* save_ = makeButton("saveToken", "Save", "primary");
    QPushButton* remove_ = makeButton("removeToken", "Remove");
    QLabel* state_ = makeWrappingLabel();
    Banner* failure_ = new Banner("tokenFailure", Banner::Kind::Failure);
    BackgroundJob job_;
};

}  // namespace

QWidget* makeFoldersPage(Library& library) {
    return new FoldersPage(library);
}

QWidget* makeTokenPage(std::function<void()> onSaved) {
    return new TokenPage(std::move(onSaved));
}

}  // namespace kvscope
