// The Help menu's dialogs. Each function returns without waiting for its dialog to close.
#pragma once

class QMainWindow;

namespace kvscope {

// Lists the shortcuts in the window's menus as they are now, and the shortcuts that its panels handle.
void showShortcuts(QMainWindow& window);

void showAbout(QMainWindow& window);

}  // namespace kvscope
