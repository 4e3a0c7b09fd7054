// The widgets that show the library's downloads in the main window. Each keeps itself up to date.
#pragma once

#include <functional>

class QWidget;

namespace kvscope {

class Library;
class ModelState;

// Makes the status bar item that shows the progress of the downloads, or that one has failed.
QWidget* makeDownloadStatus(Library& library, const std::function<void()>& onClick);

// Offers to load the model whose download has just ended.
QWidget* makeDownloadBanner(ModelState& model, Library& library);

}  // namespace kvscope
