#include "library/library_list.h"

#include "common/wording.h"
#include "library/library_state.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr int longestName = 200;
constexpr int longestFact = 40;
constexpr int longestReason = 900;

}  // namespace

Verdict supportOf(const LibraryEntry& model) {
    const QString reason = shortened(model.reason, longestReason);
    switch (model.support) {
    case Support::Yes: return {"Supported", Tone::Good};
    case Support::No: return {"Not supported", Tone::Bad, reason};
    case Support::Unknown: break;
    }
    return {"Support unknown", Tone::Neutral, reason};
}

Verdict fitVerdictOf(const LibraryEntry& model, const std::optional<MemoryRoom>& memory) {
    const auto verdict = [&](const char* label, Tone tone) {
        return Verdict{label, tone, QString::fromStdString(explainFit(model, *memory))};
    };
    switch (memory ? fitOf(model, *memory) : Fit::Unknown) {
    case Fit::Gpu: return verdict("Fits the GPU", Tone::Good);
    case Fit::ExpertsInRam: return verdict("GPU, with experts in RAM", Tone::Good);
    case Fit::PartlyGpu: return verdict("Partly on the GPU", Tone::Caution);
    case Fit::Ram: return verdict("Fits in RAM", Tone::Good);
    case Fit::No: return verdict("Too large", Tone::Bad);
    case Fit::Unknown: break;
    }
    return {};
}

QString progressText(const ModelDownload& download) {
    const Progress& progress = download.progress;
    if (progress.doneBytes == 0) {
        return "Connecting…";
    }
    return dotted(
        {bytesText(progress.doneBytes) + (progress.totalBytes > 0 ? " of " + bytesText(progress.totalBytes) : ""),
         download.bytesPerSecond > 0 ? bytesText(download.bytesPerSecond) + "/s" : ""});
}

double shareOf(const ModelDownload& download) {
    const Progress& progress = download.progress;
    const auto total = static_cast<double>(progress.totalBytes);
    return total > 0 ? std::min(1.0, static_cast<double>(progress.doneBytes) / total) : 0;
}

void LibraryList::setItems(std::vector<CatalogueEntry> items, bool showsOrigin, QStringList loadedSources) {
    const auto sourceOf = [](const CatalogueEntry& item) -> const std::string& { return item.model.source; };
    const bool hasSameRows = std::ranges::equal(items, items_, {}, sourceOf, sourceOf);
    if (!hasSameRows) {
        beginResetModel();
    }
    items_ = std::move(items);
    showsOrigin_ = showsOrigin;
    loadedSources_ = std::move(loadedSources);
    if (!hasSameRows) {
        endResetModel();
    } else if (!items_.empty()) {
        Q_EMIT dataChanged(index(0), index(rowCount() - 1));
    }
}

std::optional<int> LibraryList::rowOf(const LibraryEntry& model) const {
    std::optional<int> found;
    for (int row = 0; row < rowCount(); ++row) {
        if (const LibraryEntry& listed = at(row).model;
            listed.source == model.source && (!found || listed.name == model.name)) {
            found = row;
        }
    }
    return found;
}

int LibraryList::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(items_.size());
}

Verdict LibraryList::badgeOf(const LibraryEntry& model) const {
    return model.support == Support::No ? supportOf(model) : fitVerdictOf(model, library_.memory());
}

QString LibraryList::presenceText(const CatalogueEntry& item) const {
    const ModelDownload* download = library_.downloads().find(item.model.source);
    if (download != nullptr && download->state == ModelDownload::State::Running) {
        return QString("%1%").arg(static_cast<int>(100 * shareOf(*download)));
    }
    if (item.model.presence == Presence::Whole) {
        const bool isLoaded = loadedSources_.contains(QString::fromStdString(item.model.source));
        return isLoaded ? "Loaded" : showsOrigin_ ? "" : "Downloaded";
    }
    if (download != nullptr && download->state == ModelDownload::State::Failed) {
        return "Failed";
    }
    return item.model.presence == Presence::Partial ? "Unfinished" : item.gated ? "Gated" : "";
}

QVariant LibraryList::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const CatalogueEntry& item = items_[index.row()];
    const LibraryEntry& model = item.model;
    switch (role) {
    case Qt::DisplayRole: return shortened(model.name, longestName);
    case Qt::ToolTipRole: return plainToolTip(shortened(model.source, longestReason));
    case FactsRole:
        return dotted({nameOf(model.format), shortened(model.weightType, longestFact),
                       shortened(model.family, longestFact), showsOrigin_ ? nameOf(model.origin) : ""});
    case SizeRole: return model.sizeBytes > 0 ? bytesText(model.sizeBytes) : QString();
    case BadgeRole: return badgeOf(model).label;
    case ToneRole: return static_cast<int>(badgeOf(model).tone);
    case PresenceRole: return presenceText(item);
    case ShareRole: {
        const ModelDownload* download = library_.downloads().find(model.source);
        const bool isRunning = download != nullptr && download->state == ModelDownload::State::Running;
        return isRunning ? QVariant(shareOf(*download)) : QVariant();
    }
    default: return {};
    }
}

}  // namespace kvscope
