// The read-outs round the edge of the window. Each keeps itself up to date.
#pragma once

class QStatusBar;
class QWidget;

namespace kvscope {

class AnswerStream;
class CaptureFiles;
class ModelState;
class Selection;
class ShownScript;
class Tools;

// Shows what the engine is doing, then `downloads`, the speed, and how much of the context is in use.
QStatusBar* makeStatusBar(const ModelState& model, const Selection& selection, const AnswerStream& stream,
                          const Tools& tools, const CaptureFiles& files, const ShownScript& script, QWidget* downloads);

// Says whether the inspector is live or on a selected token, steps between tokens, and leads back to live.
QWidget* makeTokenStepper(const ModelState& model, Selection& selection);

}  // namespace kvscope
