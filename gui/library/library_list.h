// A page of the library as an item model, with the text for each row. It uses no widgets.
#pragma once

#include "library/fit.h"

#include <QAbstractListModel>

#include <optional>

namespace kvscope {

class Library;
struct ModelDownload;

enum class Tone { Neutral, Good, Caution, Bad };

struct Verdict {
    QString label;  // "Fits the GPU"; empty when there is nothing to say
    Tone tone = Tone::Neutral;
    QString explanation;
};

Verdict supportOf(const LibraryEntry& model);
Verdict fitVerdictOf(const LibraryEntry& model, const std::optional<MemoryRoom>& memory);

// "120.0 MiB of 258.6 MiB · 12.1 MiB/s"
QString progressText(const ModelDownload& download);

// Returns the fraction that has been downloaded, from 0 to 1.
double shareOf(const ModelDownload& download);

class LibraryList : public QAbstractListModel {
public:
    enum Role {
        FactsRole = Qt::UserRole,  // "GGUF · Q4_K_M · llama"
        SizeRole,
        BadgeRole,  // the most important fact about the model
        ToneRole,
        PresenceRole,  // "Loaded", "Downloaded", or how far a download is
        ShareRole,     // the fraction downloaded; invalid unless a download is running
    };

    explicit LibraryList(const Library& library) : library_(library) {}

    // If the items are the same models as before, the rows are updated in place and the view keeps its position.
    void setItems(std::vector<CatalogueEntry> items, bool showsOrigin, QStringList loadedSources);

    const CatalogueEntry& at(int row) const { return items_[row]; }

    // Matches by source. If Ollama has several names for the same file, the name decides.
    std::optional<int> rowOf(const LibraryEntry& model) const;

    int rowCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;

private:
    Verdict badgeOf(const LibraryEntry& model) const;
    QString presenceText(const CatalogueEntry& item) const;

    const Library& library_;
    std::vector<CatalogueEntry> items_;  // only catalogue entries fill in more than the model
    bool showsOrigin_ = false;
    QStringList loadedSources_;
};

}  // namespace kvscope
