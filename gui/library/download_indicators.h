// What the main window shows of the library's downloads. Each follows them by itself.
#pragma once

#include <functional>

class QWidget;

namespace kvscope {

class Library;
class ModelState;

// For the status bar: how far the downloads are, or that one has failed.
QWidget* makeDownloadStatus(Library& library, const std::function<void()>& onClick);

// Offers to load the model whose download has just ended.
QWidget* makeDownloadBanner(ModelState& model, Library& library);

}  // namespace kvscope
