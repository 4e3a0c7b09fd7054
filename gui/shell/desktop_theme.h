// Follows the desktop's choice of light or dark while the program runs. Qt 6.4 has no signal for it.
#pragma once

class QWidget;

namespace kvscope {

// The theme is followed for as long as `window` exists.
void followDesktopTheme(QWidget& window);

}  // namespace kvscope
