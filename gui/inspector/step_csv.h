// Exports step records as CSV, escaped so that a spreadsheet never reads a token as a formula. It uses no widgets.
#pragma once

#include "chat/conversation.h"

#include <filesystem>

namespace kvscope {

struct ExportedStep {
    TokenRef place;
    AnswerToken token;
};

// Collects the step of every token that has a record. The result can be written on any thread.
std::vector<ExportedStep> stepsToExport(std::span<const Turn> turns);

// Quotes `text`, and inserts an apostrophe wherever a spreadsheet might start a cell and find a formula.
std::string csvTextField(const std::string& text);

// Writes the file atomically, and throws if that fails.
void writeStepsCsv(std::span<const ExportedStep> steps, const std::filesystem::path& file);

}  // namespace kvscope
