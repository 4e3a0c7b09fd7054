#include "server/requests_panel.h"

#include "server/request_table.h"
#include "server/server_controls.h"
#include "state/served_list.h"
#include "state/server_switch.h"
#include "widgets/widgets.h"

#include <QApplication>
#include <QClipboard>
#include <QLabel>
#include <QPushButton>
#include <QScrollArea>
#include <QStackedWidget>
#include <QToolButton>

namespace kvscope {

RequestsPanel::RequestsPanel(ServerSwitch& server, ServedList& list, ShownRequest& shown)
    : server_(server), list_(list), summary_(makeLabel({}, "muted", "serverAddress")), tools_(new QWidget(this)),
      copy_(makeIconButton("copyAddress", Glyph::Copy, "Copy the server’s address")),
      clear_(makeButton("clearRequests", "Clear", "segment")),
      problem_(new Banner("serverProblem", Banner::Kind::LastingWarning)), pages_(new QStackedWidget),
      advice_(makeWrappingLabel({}, "muted", "noRequests")), example_(makeWrappingLabel({}, "", "clientExample")),
      turnOn_(makeButton("turnServerOn", "Turn the server on")) {
    constexpr int thanksMilliseconds = 1500;
    summary_->setParent(this);
    clear_->setToolTip("Forget the requests that have ended");
    QToolButton* options =
        makeIconButton("showServerOptions", Glyph::Sliders, "Server options: port, host and API key");
    makeRow(tools_, {.margins = {}, .spacing = 4}, {copy_, options, clear_});

    auto* listed = new QWidget;
    makeColumn(listed, {.margins = {6, 0, 6, 2}}, {new RequestTable(list, shown)});
    pages_->addWidget(makeEmptyState());
    pages_->addWidget(listed);
    makeColumn(this, {.margins = {}, .spacing = 2}, {problem_, {pages_, 1}});

    connect(copy_, &QToolButton::clicked, this, [this] {
        QApplication::clipboard()->setText(server_.address());
        copy_->setIcon(glyphIcon(Glyph::Check));
        QTimer::singleShot(thanksMilliseconds, copy_, [this] { copy_->setIcon(glyphIcon(Glyph::Copy)); });
    });
    const auto showOptions = [this] { showServerOptions(server_, this); };
    connect(options, &QToolButton::clicked, this, showOptions);
    connect(problem_->addButton("mendServerOptions", "Options…"), &QPushButton::clicked, this, showOptions);
    connect(clear_, &QPushButton::clicked, &list, &ServedList::clear);
    connect(turnOn_, &QPushButton::clicked, this, [this] { server_.setOn(true); });
    connect(&server, &ServerSwitch::changed, this, &RequestsPanel::refresh);
    connect(&list, &ServedList::refreshed, this, [this] {
        if ((list_.rowCount() > 0) != (pages_->currentIndex() == 1)) {
            refresh();
        }
    });
    refresh();
}

QSize RequestsPanel::sizeHint() const {
    return {600, 14 * fontMetrics().height()};
}

QWidget* RequestsPanel::makeEmptyState() {
    advice_->setAlignment(Qt::AlignCenter);
    example_->setAlignment(Qt::AlignCenter);
    example_->setFont(codeFont(font()));
    example_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    auto* page = new QWidget;
    makeColumn(page, {.margins = {24, 4, 24, 8}, .spacing = 10},
               {spareRoom, advice_, example_, {turnOn_, 0, Qt::AlignHCenter}, spareRoom});
    return makeScrollArea(page);
}

void RequestsPanel::refresh() {
    const QString address = server_.address();
    const QString obstacle = server_.obstacle();
    const QString purpose = "Requests from editors, agents and scripts appear here, to be inspected like the chat.\n";
    summary_->setText(server_.isOn() ? address : "the server is off");
    copy_->setEnabled(server_.isOn());
    clear_->setEnabled(list_.rowCount() > 0);
    problem_->setMessage(server_.problem().isEmpty() ? "" : "The server did not start. " + server_.problem());
    pages_->setCurrentIndex(list_.rowCount() > 0 ? 1 : 0);
    advice_->setText(purpose + (!obstacle.isEmpty() ? obstacle
                                : server_.isOn()    ? "Start a client with one of these settings:"
                                                    : "The server speaks the APIs of OpenAI and Anthropic."));
    showText(example_, server_.isOn() ? QString("OPENAI_BASE_URL=%1/v1\nANTHROPIC_BASE_URL=%1").arg(address) : "");
    turnOn_->setVisible(!server_.isOn() && obstacle.isEmpty() && server_.problem().isEmpty());
}

}  // namespace kvscope
