#include "platform/file_version.h"

#include "error.h"

namespace kvscope {

void requireSameFile(const std::string& name, FileVersion then, std::optional<FileVersion> now, bool lostPages) {
    const char* remedy = "Restore the file, and open it again.";
    if (now && now->sizeBytes < then.sizeBytes) {
        throw Error("{} was cut from {} to {} bytes while in use. {}", name, then.sizeBytes, now->sizeBytes, remedy);
    }
    if (!now || lostPages) {
        throw Error("{} could no longer be read; its disk may have been unplugged. {}", name, remedy);
    }
    if (now->writtenTicks != then.writtenTicks) {
        throw Error("{} was changed while in use. Open it again.", name);
    }
}

}  // namespace kvscope
