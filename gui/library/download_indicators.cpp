#include "library/download_indicators.h"

#include "common/wording.h"
#include "library/library_list.h"
#include "library/library_state.h"
#include "state/model_state.h"
#include "widgets/widgets.h"

#include <QPushButton>

namespace kvscope {
namespace {

QString statusOf(const std::vector<ModelDownload>& downloads) {
    using State = ModelDownload::State;
    const auto nameOf = [](const ModelDownload& download) {
        return shortened(shortModelName(download.model.name).toStdString(), 32).replace('&', "&&");
    };
    const auto running = std::ranges::count(downloads, State::Running, &ModelDownload::state);
    if (running > 0) {
        const ModelDownload& newest = *std::ranges::find(downloads, State::Running, &ModelDownload::state);
        return dotted({nameOf(newest), progressText(newest), running > 1 ? countText(running - 1) + " more" : ""});
    }
    const auto failed = std::ranges::find(downloads, State::Failed, &ModelDownload::state);
    return failed != downloads.end() ? "The download of " + nameOf(*failed) + " failed" : "";
}

}  // namespace

QWidget* makeDownloadStatus(Library& library, const std::function<void()>& onClick) {
    QPushButton* button = makeButton("downloadStatus", {});
    button->setIcon(glyphIcon(Glyph::Download));
    button->setToolTip("Show the downloads");
    button->setMinimumWidth(1);
    auto* holder = new QWidget;
    makeRow(holder, {.margins = {}}, {button, spareRoom});
    button->hide();

    const Downloads& downloads = library.downloads();
    QObject::connect(button, &QPushButton::clicked, button, onClick);
    QObject::connect(&downloads, &Downloads::changed, button, [button, &downloads] {
        button->setText(statusOf(downloads.all()));
        button->setVisible(!button->text().isEmpty());
    });
    return holder;
}

QWidget* makeDownloadBanner(ModelState& model, Library& library) {
    auto* banner = new Banner("downloaded", Banner::Kind::News);
    const auto source = std::make_shared<QString>();
    QObject::connect(&library.downloads(), &Downloads::finished, banner,
                     [banner, source](const ModelDownload& download) {
                         *source = QString::fromStdString(download.model.source);
                         banner->setMessage(shortened(download.model.name, 200) + " has been downloaded" +
                                            (download.adapter.isEmpty() ? "." : ", as your adapter’s base."));
                     });
    QObject::connect(
        banner->addButton("loadDownloaded", "Load"), &QPushButton::clicked, &model,
        [&model, &library, source] { model.open(*source, library.downloads().takeAdapter(source->toStdString())); });
    QObject::connect(&model, &ModelState::activityChanged, banner, [banner, source, &model] {
        const ModelChoice& choice = model.currentChoice();
        if (model.isLoading() && (choice.source == *source || choice.adapter == *source)) {
            banner->setMessage({});
        }
    });
    return banner;
}

}  // namespace kvscope
