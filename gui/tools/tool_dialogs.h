// The doctor and the comparison of logits, each in a dialog that leaves the window usable.
#pragma once

class QWidget;

namespace kvscope {

class ModelState;
class RequestSlot;
struct ModelChoice;

// Starts the doctor at once. `choice` need not be a model that loads.
void showDoctor(RequestSlot& request, const ModelState& model, const ModelChoice& choice, QWidget* parent);

void showComparison(RequestSlot& request, const ModelState& model, QWidget* parent);

}  // namespace kvscope
