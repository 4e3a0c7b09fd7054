#include "library/library_state.h"

#include "files.h"

#include <QDir>
#include <QSettings>

#include <algorithm>

namespace kvscope {
namespace {

constexpr const char* foldersKey = "library/folders";

QSettings userSettings() {
    return {QSettings::IniFormat, QSettings::UserScope, "kvscope", "kvscope"};
}

QStringList addedFolders() {
    return userSettings().value(foldersKey).toStringList();
}

std::vector<LibraryFolder> withAdded(std::vector<LibraryFolder> folders, const QStringList& added) {
    std::erase_if(folders, [](const LibraryFolder& folder) { return folder.origin == ModelOrigin::AddedFolder; });
    for (const QString& path : added) {
        folders.push_back({.path = pathFromUtf8(path.toStdString())});
    }
    return folders;
}

}  // namespace

Library::Library() {
    connect(&downloads_, &Downloads::changed, this, &Library::changed);
    connect(&downloads_, &Downloads::ended, this, &Library::refresh);
    connect(&search_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        disk_.problems = {failure.message};
        Q_EMIT changed();
    });
    connect(&lookUp_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        lookUpFailure_ = QString::fromStdString(failure.message);
        Q_EMIT changed();
    });
    connect(&check_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        for (LibraryEntry& choice : hubModel_.choices) {
            if (choice.source == checkedSource_) {
                choice.reason = failure.message;
            }
        }
        Q_EMIT changed();
    });
}

void Library::refresh() {
    using Found = std::pair<std::vector<LibraryFolder>, DiskModels>;
    const QStringList added = addedFolders();
    folders_ = withAdded(std::move(folders_), added);  // now, so that a folder that stalls the search can be removed
    search_.start(
        [added](const std::stop_token& stop) {
            const std::vector<LibraryFolder> folders = withAdded(standardLibraryFolders(), added);
            return Found(folders, findModels(folders, stop));
        },
        [this](const Found& found) {
            std::tie(folders_, disk_) = found;
            Q_EMIT changed();
        });
    measurement_.start([](const std::stop_token&) { return measureMemoryRoom(); },
                       [this](const MemoryRoom& room) {
                           memory_ = room;
                           Q_EMIT changed();
                       });
    Q_EMIT changed();
}

void Library::addFolder(const QString& path) {
    const QString clean = QDir::cleanPath(path);
    if (QStringList added = addedFolders(); !added.contains(clean)) {
        userSettings().setValue(foldersKey, added << clean);
    }
    refresh();
}

void Library::removeFolder(const QString& path) {
    QStringList added = addedFolders();
    added.removeAll(path);
    userSettings().setValue(foldersKey, added);
    refresh();
}

void Library::lookUp(const QString& name) {
    check_.cancel();
    checkedSource_.clear();
    hubModel_ = {};
    lookUpFailure_.clear();
    lookUp_.start([name = name.toStdString()](const std::stop_token& stop) { return lookUpModel(name, stop); },
                  [this](const HubModel& model) {
                      hubModel_ = model;
                      for (LibraryEntry& choice : hubModel_.choices) {
                          if (!model.advice.empty() && choice.reason == model.advice) {
                              choice.reason = "Its files cannot be read yet.";  // the advice is shown once, above
                          }
                      }
                      if (model.preferred < model.choices.size()) {
                          checkedSource_ = model.choices[model.preferred].source;
                      }
                      Q_EMIT lookedUp();
                      Q_EMIT changed();
                  });
    Q_EMIT changed();
}

void Library::check(const std::string& source) {
    const auto choice = std::ranges::find(hubModel_.choices, source, &LibraryEntry::source);
    if (choice == hubModel_.choices.end() || choice->support != Support::Unknown || source == checkedSource_) {
        return;
    }
    checkedSource_ = source;
    check_.start([source](const std::stop_token& stop) { return lookUpModel(source, stop); },
                 [this](const HubModel& model) {
                     if (model.preferred < model.choices.size()) {
                         const LibraryEntry& read = model.choices[model.preferred];
                         std::ranges::replace_if(
                             hubModel_.choices, [&](const LibraryEntry& old) { return old.source == read.source; },
                             read);
                     }
                     Q_EMIT changed();
                 });
    Q_EMIT changed();
}

LibraryEntry Library::upToDate(LibraryEntry model) const {
    if (model.presence != Presence::Whole) {
        const auto found = std::ranges::find(disk_.entries, model.source, &LibraryEntry::source);
        if (found != disk_.entries.end() && found->presence == Presence::Whole) {
            const std::string name = std::move(model.name);  // keeps the catalogue's name for the model
            model = *found;
            model.name = name;
        } else if (found != disk_.entries.end()) {
            model.presence = found->presence;
            model.downloadedBytes = found->downloadedBytes;
        }
    }
    const ModelDownload* download = downloads_.find(model.source);
    if (download == nullptr || model.presence == Presence::Whole) {
        return model;
    }
    if (download->state == ModelDownload::State::Done) {
        model.presence = Presence::Whole;
        model.path = download->model.path;
    } else if (download->progress.doneBytes > 0) {
        model.presence = Presence::Partial;
        model.downloadedBytes = download->progress.doneBytes;
    }
    return model;
}

void Library::stop() {
    const QSignalBlocker quiet(downloads_);  // a cancelled download would otherwise start a search
    downloads_.cancelAll();
    for (BackgroundJob* job : {&search_, &measurement_, &lookUp_, &check_}) {
        job->cancel();
    }
}

}  // namespace kvscope
