// One function for each family, which turns the config of its text model into a ModelSpec.
#pragma once

#include "model/spec.h"
#include "support/json_section.h"

namespace kvscope::model_families {

ModelSpec readGemma(const JsonSection& config);
ModelSpec readGemma2(const JsonSection& config);
ModelSpec readGemma3(const JsonSection& config);
ModelSpec readGemma4(const JsonSection& config);
ModelSpec readGemma4Unified(const JsonSection& config);

ModelSpec readGpt2(const JsonSection& config);
ModelSpec readGptOss(const JsonSection& config);

ModelSpec readGranite(const JsonSection& config);
ModelSpec readGranite4(const JsonSection& config);

ModelSpec readInkling2Loop(const JsonSection& config);

ModelSpec readLfm2(const JsonSection& config);
ModelSpec readLfm2Moe(const JsonSection& config);
ModelSpec readLfm3(const JsonSection& config);

ModelSpec readLlama(const JsonSection& config);
ModelSpec readMistral(const JsonSection& config);
ModelSpec readMinistral3(const JsonSection& config);
ModelSpec readPhi3(const JsonSection& config);
ModelSpec readSmolLm3(const JsonSection& config);

ModelSpec readNemotronH(const JsonSection& config);

ModelSpec readQwen2(const JsonSection& config);
ModelSpec readQwen3(const JsonSection& config);
ModelSpec readQwen3Moe(const JsonSection& config);
ModelSpec readQwen3Vl(const JsonSection& config);
ModelSpec readQwen3VlMoe(const JsonSection& config);
ModelSpec readQwen35(const JsonSection& config);
ModelSpec readQwen35Moe(const JsonSection& config);

}  // namespace kvscope::model_families
