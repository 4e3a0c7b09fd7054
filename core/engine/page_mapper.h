// Makes the map of the cache's pages that step records carry on an interactive engine.
#pragma once

#include "engine/generation.h"

namespace kvscope {

class PageMapper {
public:
    // Returns the previous map again if nothing has changed, so that many records share one.
    std::shared_ptr<const PageMap> map(const SequenceStore& sequences,
                                       std::span<const std::unique_ptr<Generation>> generations);

private:
    std::shared_ptr<const PageMap> latest_;
};

}  // namespace kvscope
