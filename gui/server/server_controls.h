// The server's switch, and the dialog with its options.
#pragma once

class QWidget;

namespace kvscope {

class ServerSwitch;

QWidget* makeServerSwitch(ServerSwitch& server);

// Opens the dialog and returns at once.
void showServerOptions(ServerSwitch& server, QWidget* parent);

}  // namespace kvscope
