// Applies what Ollama's Modelfile adds to a GGUF file, and refuses by name what KVScope cannot follow.
#pragma once

#include "hub/ollama_store.h"
#include "model/config.h"

namespace kvscope {

// Throws an Error for a layer that changes the weights, or whose effect is unknown.
void requirePlainOllamaWeights(const hub::OllamaModel& model);

// Takes over the parameters and the system prompt. Throws an Error for a parameter that KVScope cannot apply.
void applyOllamaSettings(const hub::OllamaModel& model, GenerationConfig& generation, std::vector<std::string>& notes);

// Throws an Error if a chat would not be the one that Ollama holds. `hasJinja` says whether there is a template to use.
void requireOllamaChat(const hub::OllamaModel& model, bool hasJinja);

// For a chat that the GGUF file's template renders. Empty if Ollama has no other.
std::optional<std::string> ollamaTemplateNote(const hub::OllamaModel& model);

}  // namespace kvscope
