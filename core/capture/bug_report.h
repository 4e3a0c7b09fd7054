// Short Markdown to paste into a bug tracker.
#pragma once

#include "program_run.h"
#include "protocol/capture.h"

namespace kvscope {

enum class PrivateText {
    LeaveOut,  // no text of the prompt or the answer, and no path under the home folder
    Include,
};

// The fault, if there is one, with the versions, device, driver, model and settings.
std::string bugReportOf(const Capture& capture, PrivateText privateText);

std::string bugReportOf(const CrashReport& crash, PrivateText privateText);

// Writes the home folder as ~.
std::string withoutHomePath(std::string_view text);

}  // namespace kvscope
