// sockets.h for Windows, where SO_REUSEADDR would let another program take over a port that is in use.
#include "platform/sockets.h"

#include <winsock2.h>

namespace kvscope {

void prepareToListen(std::uintptr_t socket) {
    const BOOL on = TRUE;
    setsockopt(socket, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, reinterpret_cast<const char*>(&on), sizeof on);
}

void keepFromChildProcesses(std::uintptr_t socket) {
    SetHandleInformation(reinterpret_cast<HANDLE>(socket), HANDLE_FLAG_INHERIT, 0);
}

}  // namespace kvscope
