// Applies what Ollama's Modelfile adds to a GGUF file, and refuses by name what KVScope cannot follow.
#pragma once

#include "hub/ollama_store.h"
#include "model/config.h"

namespace kvscope {

// Throws an Error for a layer that changes the weights, or whose effect is unknown.
void requirePlainOllamaWeights(const hub::OllamaModel& model);

// Takes over the parameters and the system prompt. Throws an Error for a parameter that KVScope cannot apply.
void applyOllamaSettings(const hub::OllamaModel& model, GenerationConfig& generation, std::vector<std::string>& notes);

// Throws an Error if KVScope cannot reproduce Ollama's chat format. `hasJinja` says whether a Jinja template exists.
void requireOllamaChat(const hub::OllamaModel& model, bool hasJinja);

// Returns a note that the GGUF file's template is used instead of Ollama's, or nothing if Ollama has none.
std::optional<std::string> ollamaTemplateNote(const hub::OllamaModel& model);

}  // namespace kvscope
